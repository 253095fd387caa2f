# Strides that an op or a kernel cannot take.

subject: Devices, dtypes and layouts

errors:
  not-contiguous:
    called: a tensor that is not contiguous
    yields_to: [collective-not-contiguous]
    wordings:
      - view size is not compatible with input tensor's size and stride
      - Expected input.is_contiguous() to be true, but got false
      - input must be a contiguous tensor
      - must have contiguous last dimension
      - Tensor must have a last dimension with stride 1
    patterns: ['is_contiguous\([^)]{0,40}\)(to be true|internal assert|.{0,60}assertionerror)',
      'must be contiguous', 'has to be contiguous', 'error:.{0,60}(is not|be) contiguous',
      'stride\(-?\d\)==1(to be true|.{0,60}assertionerror)', 'requires strides\(.{0,40}multiples of']
    causes:
      - says: Plain code calls `view` on a tensor that was transposed, sliced or stored channels last.
        unless: [custom-function, kernel]
        test: Print `is_contiguous()` and `stride()` of the tensor on the failing line.
        fix: Replace `view` with `reshape`, or call `.contiguous()` first.
      - chapter: strided-kernel-input
        section: Quick fix
        says: A kernel needs contiguous memory, and got a transposed or sliced input, or such a
          gradient.
        fix: Call `.contiguous()` on each input of the kernel, and on the gradient that its backward
          receives. Do not remove the check.
        for: [custom-function, kernel, in-backward]
        test: Print `stride()` of the op's inputs and of the gradient that it receives. Call
          `.contiguous()` on them, and the error should go.
  overlapping-write:
    wordings:
      - more than one element of the written-to tensor refers to a single memory location
      - some elements of the input tensor and the written-to tensor refer to a single memory location
    causes:
      - says: The tensor came from `expand` or `meshgrid`, so its elements share memory, and something
          writes to it. Loading weights, DDP and pinning a batch all write.
        test: Look for a 0 in the `stride()` of the tensor, or of each parameter and buffer.
        fix: Call `.clone()` where it is expanded, or use `repeat`.
      - says: One slice of a tensor is copied onto another that overlaps it, as in a shift by one token.
        test: See whether the same tensor is on both sides of the assignment.
        fix: Call `.clone()` on the right-hand side.
  negative-stride:
    wordings:
      - At least one stride in the given numpy array is negative
    causes:
      - says: A NumPy array was flipped, with `[::-1]` or `np.flip`, as an augmentation or a swap of
          colour channels does. PyTorch cannot share such memory.
        test: Print the array's `strides`.
        fix: Call `.copy()` on the array after the flip.
