# Stands in for rustler_precompiled: it knows few vendors, and refuses a damaged file in its cache without replacing
# it. The real one would download a missing one.
defmodule RustlerPrecompiled do
  @nif_version if Version.match?(Mix.Project.config()[:version], "< 0.7.0"), do: "2.16", else: "2.15"

  defmacro __using__(crate: crate) do
    library = "lib#{crate}-v#{Mix.Project.config()[:version]}-nif-#{@nif_version}-#{platform!()}"
    folder = Path.join(Mix.Project.app_path(), "priv/native")
    :ok = :erl_tar.extract(cached!("#{library}.so.tar.gz", __CALLER__.module), [:compressed, cwd: folder])

    quote do
      @on_load :load
      def load, do: :erlang.load_nif(unquote(to_charlist(Path.join(folder, library))), 0)
    end
  end

  defp platform! do
    [processor, vendor | system] = String.split(to_string(:erlang.system_info(:system_architecture)), "-")
    vendor = System.get_env("TARGET_VENDOR", if(vendor == "pc", do: "unknown", else: vendor))

    case Enum.join([processor, vendor | system], "-") do
      "x86_64-unknown-linux-gnu" = known -> known
      other -> raise "precompiled NIF is not available for this target: #{inspect(other)}."
    end
  end

  defp cached!(name, module) do
    path = Path.join(:filename.basedir(:user_cache, "rustler_precompiled/precompiled_nifs"), name)
    unless File.exists?(path), do: raise("rustler_precompiled would download #{name} by itself")
    {sums, _} = Code.eval_file("checksum-#{module}.exs")
    sum = Base.encode16(:crypto.hash(:sha256, File.read!(path)), case: :lower)
    if sums[name] == "sha256:#{sum}", do: path, else: raise("the integrity check failed")
  end
end
