# Binaries built for another torch or card, extensions that do not build, and GPUs that are not there

subject: CUDA, kernels and binaries

signs:
  toolkit-mismatch:
    says: a CUDA toolkit that is missing, or differs from torch's
    near: ['withoutamatchingcudaversion', 'cudamismatchexception',
      'cuda_home(environmentvariableisnot|doesnot)',
      'mismatchestheversionthatwasused', 'nvcc:(command)?notfound']
  driver-too-old:
    says: a driver that is too old for this CUDA
    near: ['driveronyoursystemistooold', 'driverversionisinsufficient', 'unsupportedtoolchain']
  unreadable-kernel:
    says: a kernel that the driver could not read
    near: ['devicekernelimageisinvalid']
  torch-without-cuda:
    says: a torch built without CUDA
    near: ['error:torchnotcompiledwithcuda']
  extension-op-on-cuda:
    says: an extension's op that has no CUDA kernel
    near: ['couldnotrun(?!aten::|quantized::)[\w:.]{3,90}withargumentsfromthecudabackend']

errors:
  no-kernel-image:
    called: a binary with no code for this card
    wordings:
      - no kernel image is available for execution on the device
      - device kernel image is invalid
      - Arch conditional MMA instruction used without targeting appropriate compute capability
    patterns: ['(cuda|hip)error:invaliddevicefunction', 'error:?namedsymbolnotfound',
      'providedptxwascompiledwithanunsupportedtoolchain', 'is for sm\d+-sm\d+,but was built for sm']
    causes:
      - says: Torch, or an extension such as flash-attn, was not built for this card. The card is newer
          or older than the build, or the extension was compiled on another machine.
        source: https://github.com/karpathy/autoresearch/issues/3
        test: Compare `torch.cuda.get_device_capability()` with `torch.cuda.get_arch_list()`. If torch
          covers the card, the extension in the traceback does not.
        fix: Install a torch built for this card. Rebuild the extension with `TORCH_CUDA_ARCH_LIST` set
          to the card's capability, or use a backend that supports it.
      - says: The kernel was compiled with a newer CUDA than the driver can load.
        for: [driver-too-old, unreadable-kernel]
        test: Compare the CUDA version at the top of `nvidia-smi` with the one that built the package.
        fix: Upgrade the driver, or install a build for an older CUDA.
  undefined-symbol:
    # Libraries often print a failed import and go on.
    kind: aftermath
    called: an extension built for another torch
    wordings: ['ImportError: ... .so: undefined symbol']
    patterns: ['oserror:.{0,250}?\.so[.\d]{0,12}:undefinedsymbol',
      'error:operatortorchvision::\w{1,20}doesnotexist',
      'importerror:libcudart\.so[.\d]{0,8}:cannotopen', 'error:couldntloadcustomc\+\+ops']
    causes:
      - says: A compiled package was built for another version of torch or CUDA. Installing something
          else often replaces torch without notice.
        test: See which package the message names, and compare its build with `torch.__version__`.
        fix: Install its wheel for your exact torch and CUDA. Or uninstall it, and rebuild it with
          `pip install --no-build-isolation --no-cache-dir`.
      - says: The loader found a CUDA library of the system before the one that torch came with.
        source: https://github.com/pytorch/pytorch/pull/174320
        test: Run with `LD_LIBRARY_PATH` unset.
        fix: Take the system's CUDA folders out of `LD_LIBRARY_PATH`.
  extension-missing:
    called: a CUDA extension that did not import
    wordings:
      - "'NoneType' object has no attribute 'causal_conv1d_fwd'"
    patterns: ['error:cudasetupfaileddespitegpu',
      'error:\w{1,40}isnotcompiledwithgpusupport', 'error:notcompiledwith(gpu|cuda)support',
      'thecustomcudaextension\w{1,50}moduleisnotfound',
      'error:\w{1,50}:implementationfordevicecuda:\d+notfound']
    causes:
      - says: A CUDA extension is not installed, or was built without CUDA or for another torch. The
          library hid the failed import, and now needs it.
        source: https://github.com/EnzeZhu2001/UNetMamba/issues/6
        test: Import the extension by itself in a new Python, to see the real error.
        fix: Build it for your torch, on a machine that has `nvcc`, or turn off the option that uses it.
  extension-build:
    called: an extension that failed to compile
    wordings:
      - Error building extension 'fused_adam'
      - "'DeepSpeedCPUAdam' object has no attribute 'ds_opt_adam'"
      - unable to compile cuda/cpp extensions without a matching cuda version
      - CUDA_HOME environment variable is not set
      - Ninja is required to load C++ extensions
    patterns: ['error:errorbuildingextension',
      'cuda_homedoesnotexist,unabletocompile',
      'importerror:.{0,120}?torch_extensions/.{0,80}?cannotopensharedobject',
      'mismatchestheversionthatwasusedtocompile']
    causes:
      - says: The run compiles an extension on first use, and the CUDA toolkit is missing or is another
          version than torch's.
        for: [toolkit-mismatch]
        test: Compare `nvcc --version` with `torch.version.cuda`.
        fix: Install the matching toolkit, and set `CUDA_HOME`. Or avoid the extension, for example with
          PyTorch's own optimizer.
      - says: The C++ compiler is too old or too new for this CUDA, or `ninja`, a header or a library
          is missing.
        test: Find the first line with `error` or `FAILED` in the build's output, above the traceback.
        fix: Install what it names, delete `~/.cache/torch_extensions`, and run again.
  no-gpu:
    called: a process that cannot use any GPU
    wordings:
      - 'AssertionError: Torch not compiled with CUDA enabled'
    patterns: ['runtimeerror:(nocudagpusareavailable|foundnonvidiadriver
        |thenvidiadriveronyoursystemistooold)',
      'runtimeerror:(cudaunknownerror|unexpectederrorfromcudagetdevicecount
        |cudadriverinitializationfailed)',
      'cudaerror:(cudadriverversionisinsufficient|nocuda-capabledevice|systemnotyetinitialized)',
      'cudaerror:(all)?cuda-capabledevice.{0,12}busyorunavailable']
    causes:
      - says: The process was given no GPU. `CUDA_VISIBLE_DEVICES` is empty or wrong, the job or
          container asked for none, or another process holds the card.
        test: Run `nvidia-smi` and print `CUDA_VISIBLE_DEVICES`, inside the job.
        fix: Ask the scheduler or the container for a GPU, and correct the variable.
      - says: This torch was built for the CPU only.
        for: [torch-without-cuda]
        test: Print `torch.version.cuda`. It is None in such a build.
        fix: Install a CUDA build of torch. With no NVIDIA card, remove the calls to `.cuda()`.
      - says: The driver is older than torch's CUDA needs, or is not working.
        for: [driver-too-old]
        test: Compare the CUDA version at the top of `nvidia-smi` with `torch.version.cuda`.
        fix: Upgrade the driver and reboot, or install a torch built for an older CUDA.
  no-such-gpu:
    called: a GPU number that this process does not have
    wordings: ['CUDA error: invalid device ordinal']
    patterns: ['runtimeerror\(\d+\):invaliddeviceordinal', 'hiperror:invaliddeviceordinal',
      'assertionerror:invaliddeviceid', 'error:device>=0&&device<num_gpus']
    causes:
      - says: The launcher started more processes than this node has visible GPUs.
        test: Compare `--nproc_per_node` or `num_processes` with `torch.cuda.device_count()` in the job.
        fix: Start one process for each visible GPU.
      - says: The code asks for a GPU by its global rank or its physical number. `CUDA_VISIBLE_DEVICES`
          renumbers the visible ones from 0.
        test: Print the index passed to `set_device` or `.to`, and `CUDA_VISIBLE_DEVICES`.
        fix: Use the local rank, or 0 when each process sees a single GPU.
  no-kernel-for-device:
    called: an op with no kernel for this device
    wordings: ["Could not run 'torchvision::nms' with arguments from the 'CUDA' backend"]
    patterns: ['error:couldnotrun[\w:.]{3,90}withargumentsfromthe(?!meta)',
      'error:theoperator[\w:.]{3,90}isnotcurrentlyimplementedforthemps',
      'error:expected\w{1,20}\.is_cuda\(\)tobetrue',
      'error:\w{1,20}mustbe(oncuda|acudatensor)(?<!_[qk]mustbeoncuda)']
    causes:
      - says: The op has a kernel only for other devices or layouts. A CUDA kernel got a tensor on the
          CPU, or an ordinary op got a sparse, quantized or MPS one.
        test: Print the `device` and `layout` of the op's inputs.
        fix: Move the model and the batch to the GPU, or convert the tensor. On a Mac, set
          `PYTORCH_ENABLE_MPS_FALLBACK=1`.
      - says: The package that provides the op was installed or built without CUDA.
        for: [extension-op-on-cuda]
        test: Run `pip list`, and look for a `+cpu` build beside a CUDA build of torch.
        fix: Reinstall the package from the same index as torch, or rebuild it where `nvcc` is present.
  extension-arguments:
    wordings: [incompatible function arguments. The following argument types are supported]
    causes:
      - says: The Python code and the compiled extension that it calls are from different versions.
        source: https://github.com/bowang-lab/U-Mamba/issues/21
        test: Count the arguments that the message lists, and those after `Invoked with`.
        fix: Install the version of the extension that the caller was written for. After updating its
          source, rebuild it.
      - says: One argument has a type that the extension does not convert, such as None, or a tensor or
          a float in place of an int.
        test: If the counts agree, compare the two lists type by type.
        fix: Convert that argument before the call.
