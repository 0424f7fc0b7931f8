defmodule Mix.Tasks.Compile.Native do
  use Mix.Task.Compiler

  def run(_) do
    File.rm_rf!("cache/xla_extension")
    :ok = :erl_tar.extract(XLA.archive_path!(), [:compressed, cwd: "cache"])
    erts = "#{:code.root_dir()}/erts-#{:erlang.system_info(:version)}"
    {_, 0} = System.cmd("bash", ["build.sh", Path.join(Mix.Project.app_path(), "priv"), erts], into: IO.stream())
    {:ok, []}
  end
end
