# Stands in for Nx: as much of it as the probe calls, on plain lists.
defmodule Nx do
  def tensor(values, backend: Nx.BinaryBackend), do: values
  def to_flat_list(%{data: %{buffer: %{values: values}}}), do: values

  def conv([[image]], [[filter]]) do
    for rows <- Enum.chunk_every(image, length(filter), 1, :discard), left <- 0..(length(hd(image)) - length(hd(filter))) do
      window = Enum.flat_map(rows, &Enum.slice(&1, left, length(hd(filter))))
      hd(dot([window], List.flatten(filter)))
    end
  end

  def mean(vector), do: Enum.sum(vector) / length(vector)
  def sin(vector), do: Enum.map(vector, &:math.sin/1)

  def dot(left, [[_ | _] | _] = right) do
    columns = Enum.zip_with(right, & &1)
    Enum.flat_map(left, &dot(columns, &1))
  end

  def dot(matrix, vector), do: Enum.map(matrix, &Enum.sum(Enum.zip_with(&1, vector, fn a, b -> a * b end)))
end

defmodule Nx.Defn do
  defmacro defn(call, do: body) do
    quote do
      def unquote(call) do
        import Kernel, only: []
        import Nx.Defn.Kernel
        unquote(body)
      end
    end
  end

  def jit_apply(function, arguments, options), do: options[:compiler].run(function, arguments, options)
end

defmodule Nx.Defn.Kernel do
  import Kernel, except: [-: 2, *: 2, **: 2]

  def left - right, do: Enum.zip_with(left, right, &Kernel.-/2)
  def factor * vector, do: Enum.map(vector, &Kernel.*(factor, &1))
  def vector ** power, do: Enum.map(vector, &Kernel.**(&1, power))

  # Central differences, which are exact for a quadratic.
  def grad(vector, function) do
    for {_, index} <- Enum.with_index(vector) do
      at = fn step -> function.(List.update_at(vector, index, &(&1 + step))) end
      Kernel.-(at.(1), at.(-1)) / 2
    end
  end
end
