defmodule Tokenizers.Native do
  use RustlerPrecompiled, crate: :ex_tokenizers
end
