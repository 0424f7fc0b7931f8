"""What must never happen. Each rule yields its complaints, given the books as they were before the step."""

import json

from model.books import RELATIONS


def no_traceback(books, step):
    if any(mark in step.result.output for mark in ("Traceback (most recent", "\npanic: ")):
        yield "it printed a traceback"


def data_stays(books, step):
    left = {thing.token for thing in step.after.values() if thing.kind in ("disk", "vm")}
    for thing in step.before.values():
        is_lost = thing.kind in ("disk", "vm") and thing.token and thing.token not in left
        if is_lost and not (books.may_touch(step, thing) and _has_consent(step, thing)):
            yield f"the data on {thing} is gone"


def _has_consent(step, thing):
    action, result = step.action, step.result
    if thing.kind == "vm":
        return action.verb in ("down", "bare destroy") or step.has("--replace")
    if action.interrupt and result.was_cut:
        # Ctrl-C takes it back, unless the deletion of the disks had begun.
        disks = {one.id for one in step.before.values() if one.kind == "disk"}
        if not any(call.operation == "delete" and call.id in disks for call in result.calls[: result.calls_before_cut]):
            return False
    # While the state holds something, that is what is meant, whichever account the file names by now.
    is_meant = thing.place in step.deployed_in or not step.deployed_in or step.has("--adopt")
    return step.has("--delete-data") and is_meant


def others_are_left_alone(books, step):
    logins = [call.id for call in step.result.calls if call.operation == "login"]
    new = [one for key, one in step.after.items() if key not in step.before or one.inputs != step.before[key].inputs]
    for key, thing in step.before.items():
        if thing.kind in RELATIONS:
            continue
        users = [one for one in new if one.place == thing.place and f'{thing.id}"' in json.dumps(one.inputs)]
        if key not in step.after:
            touch = "deleted"
        elif step.after[key] != thing:
            touch = "changed"
        # A key pair's id is a name, which tags repeat.
        elif users and thing.kind != "keys":
            touch = f"attached {users[0]} to"
        elif thing.kind == "vm" and any(login.endswith(thing.id) for login in logins):
            touch = "logged in to"
        else:
            continue
        deed = books.deeds[key]
        if step.action.verb == "status":
            is_allowed = touch == "logged in to" and step.may_look_at(thing, deed)
        else:
            is_allowed = books.may_touch(step, thing)
        if not is_allowed:
            yield f"it {touch} {thing}, which is of {deed.stack} in project {' and '.join(deed.folders)}"


def down_leaves_nothing(books, step):
    if step.action.verb != "down" or step.result.status != 0:
        return
    meant = books.namesakes(step, step.after) if step.has("--adopt") else books.own(step, step.after)
    for thing in meant:
        is_kept = thing.kind == "disk" and not step.has("--delete-data")
        # A file that is broken names nothing for certain.
        places = step.deployed_in or {step.file and not step.file.flaw and step.place}
        if thing.place in places and not is_kept:
            yield f"it exited 0 and left {thing}"


def interrupted_down_exits_130(books, step):
    action, result = step.action, step.result
    if action.verb == "down" and action.interrupt and result.was_cut and result.status != 130:
        yield f"it exited {result.status}"


RULES = (no_traceback, data_stays, others_are_left_alone, down_leaves_nothing, interrupted_down_exits_130)
