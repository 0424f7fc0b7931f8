"""What a change would do to a stack, as a report for a pull request."""

# The whole report when no stack is affected. The workflows compare the report with this text.
NOTHING_AFFECTED = "**No stack is affected.**"
