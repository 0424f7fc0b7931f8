# Stands in for xla: it takes whatever file is in its cache, unchecked. The real one would download a missing one.
defmodule XLA do
  @version Mix.Project.config()[:version]

  def archive_path! do
    platform = "x86_64-linux-gnu-#{System.fetch_env!("XLA_TARGET")}"

    file =
      if Version.match?(@version, "< 0.5.0"),
        do: "cache/download/xla_extension-#{platform}.tar.gz",
        else: "download/xla_extension-#{@version}-#{platform}.tar.gz"

    path = Path.join([System.fetch_env!("XLA_CACHE_DIR"), @version, file])
    if File.exists?(path), do: path, else: raise("xla would download #{file} by itself")
  end
end
