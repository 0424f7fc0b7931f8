defmodule Explorer.PolarsBackend.Native do
  use RustlerPrecompiled, crate: :explorer
end
