# Four computations with known results on each GPU: mix run exla_probe.exs GPUS
# With 0 GPUs the same runs on EXLA's host client.
defmodule Probe do
  import Nx.Defn

  defn step(weights, inputs, targets) do
    weights - 0.5 * grad(weights, fn w -> Nx.mean((Nx.dot(inputs, w) - targets) ** 2) end)
  end

  defn convolve(image, filter) do
    Nx.conv(image, filter)
  end

  defn multiply(left, right) do
    Nx.dot(left, right)
  end

  defn sine(angles) do
    Nx.sin(angles)
  end

  def run(client, device) do
    # At zero the gradient is -transpose(inputs) . targets = [-23, -34].
    expect(&step/3, [[0.0, 0.0], [[1.0, 2.0], [3.0, 4.0]], [5.0, 6.0]], [11.5, 17.0], client, device)

    image = [[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]]
    expect(&convolve/2, [image, [[[[1.0, 2.0], [3.0, 4.0]]]]], [37.0, 47.0, 67.0, 77.0], client, device)

    # Large enough for cuBLAS, and of small integers, which are exact at any precision.
    all = 0..255
    left = for row <- all, do: for(k <- all, do: rem(row + k, 4) * 1.0)
    right = for k <- all, do: for(column <- all, do: rem(k * column, 3) * 1.0)
    # The left's rows repeat after 4, and the right's columns after 3.
    dots = for r <- 0..3, c <- 0..2, into: %{}, do: {{r, c}, Enum.sum(for k <- all, do: rem(r + k, 4) * rem(k * c, 3))}
    product = for row <- all, column <- all, do: dots[{rem(row, 4), rem(column, 3)}] * 1.0
    expect(&multiply/2, [left, right], product, client, device)

    # On a GPU, a sine needs libdevice.
    expect(&sine/1, [[1.0, 2.0]], [:math.sin(1), :math.sin(2)], client, device)
  end

  defp expect(function, arguments, known, client, device) do
    tensors = Enum.map(arguments, &Nx.tensor(&1, backend: Nx.BinaryBackend))
    result = Nx.Defn.jit_apply(function, tensors, compiler: EXLA, client: client, device_id: device)

    unless match?(%{buffer: %{client_name: ^client, device_id: ^device}}, result.data) do
      stop("the result is not on #{client} device #{device}")
    end

    # Some of cuDNN's algorithms round.
    values = Nx.to_flat_list(result)
    close? = fn {value, wanted} -> is_number(value) and abs(value - wanted) < 0.01 end

    unless length(values) == length(known) and Enum.all?(Enum.zip(values, known), close?) do
      stop("EXLA computed #{inspect(values)}, not #{inspect(known)}")
    end
  end

  def stop(message) do
    IO.puts(:stderr, message)
    System.halt(1)
  end
end

case System.argv() |> hd() |> String.to_integer() do
  0 ->
    Probe.run(:host, 0)
    IO.puts("check|passed|exla-cpu|a gradient step, a convolution, a matrix product and a sine on the host client")
    IO.puts("check|not verified|exla-gpu|no GPU on this machine")

  gpus ->
    client = EXLA.Client.fetch!(:cuda)

    unless client.platform == :cuda and client.device_count == gpus do
      Probe.stop("EXLA sees #{client.device_count} #{client.platform} devices, not #{gpus} GPUs")
    end

    Enum.each(0..(gpus - 1), &Probe.run(:cuda, &1))
    IO.puts("check|passed|exla-gpu|a gradient step, a convolution, a matrix product and a sine on the CUDA client, on each of #{gpus}")
end
