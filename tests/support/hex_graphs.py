"""What each real Hex package brings in, for each set, by its xla. Taken from the packages, and not from our catalog."""

GRAPHS = {
    "0.10.0": {
        "axon": "nx polaris",
        "bumblebee": "axon jason nx nx_image nx_signal progress_bar safetensors tokenizers unpickler unzip",
        "exla": "elixir_make fine nimble_pool nx telemetry xla",
        "explorer": "aws_signature decimal fss rustler_precompiled table table_rex",
        "nx": "complex telemetry",
        "nx_image": "nx",
        "nx_signal": "nx",
        "polaris": "nx",
        "progress_bar": "decimal",
        "rustler_precompiled": "castore",
        "safetensors": "jason nx",
        "tokenizers": "castore rustler_precompiled",
        "xla": "elixir_make",
    },
    "0.4.4": {
        "axon": "nx",
        "bumblebee": "axon castore jason nx nx_image nx_signal progress_bar tokenizers unpickler unzip",
        "exla": "elixir_make nx telemetry xla",
        "explorer": "rustler rustler_precompiled table table_rex",
        "nx": "complex telemetry",
        "nx_image": "nx",
        "nx_signal": "nx",
        "progress_bar": "decimal",
        "rustler": "jason toml",
        "rustler_precompiled": "castore",
        "tokenizers": "castore rustler_precompiled",
        "xla": "elixir_make",
    },
}
