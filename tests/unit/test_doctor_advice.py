"""The cause and the advice for Python packages, models and clouds. The lines are made up, in each tool's format."""

import pytest

from gpurig.doctor.log import diagnose

SITE = "/env/lib/python3.12/site-packages"
IMAGE_WARNING = f"UserWarning: Failed to load image Python extension: {SITE}/image.so: undefined symbol: _ZN3c101fEv"
ABI = f"ImportError: {SITE}/flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so: undefined symbol: _ZN3c105ErrorC2Ev"
NO_VERSION = "ERROR: Could not find a version that satisfies the requirement"
NO_SOLUTION = "No solution found when resolving dependencies:\nBecause"
CONDA = "LibMambaUnsatisfiableError: Encountered problems while solving:\n"
NO_OPERATOR = "No operator found for `memory_efficient_attention_forward`\n`fa2F` is not supported because:\n"
TOO_OLD = "requires device with capability > (8, 0) but your GPU has capability (7, 5) (too old)"
HUB = "for url: https://huggingface.co/a/b/resolve/main/config.json"
NO_HUB = "\nOSError: We couldn't connect to 'https://huggingface.co' to load this file"

# By cause, each log with a word that its advice must have.
ADVICE = {
    "package-version-mismatch": [
        (ABI, "this PyTorch"),
        (f"{IMAGE_WARNING}\n{ABI}", "this PyTorch"),
        (f"ImportError: {SITE}/ext.so: undefined symbol: sqlite3_new", "Reinstall or rebuild"),
        ("libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1, version libnvJitLink.so.12", "nvidia-*"),
        ("libtorch_cuda.so: undefined symbol: ncclCommRegister", "nvidia-*"),
        ("libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent", "mkl"),
        ("Detected that PyTorch and TorchAudio were compiled with different CUDA versions.", "one index"),
        ("ValueError: numpy.dtype size changed, may indicate binary incompatibility. Expected 96", "numpy<2"),
        (f"{NO_OPERATOR}{TOO_OLD}\nxFormers wasn't build with CUDA support", "same index"),
        ("Could not find the bitsandbytes CUDA binary at libbitsandbytes_cuda130.so", "bitsandbytes"),
        ("jaxlib is version 0.4.1, but this version of jax requires version >= 0.5.0.", "jax-cuda"),
        ("TypeError: Descriptors cannot be created directly.", "protobuf"),
        ("Your currently installed version of Keras is Keras 3, but this is not yet supported", "tf-keras"),
        ("ImportError: cannot import name 'HybridCache' from 'transformers'", "pin the library"),
        (f"ImportError: cannot import name 'a' from 'b' ({SITE}/b/__init__.py)", "pin the library"),
        ("Serialization assertion failed.Version tag does not match.", "Build the engine again"),
        ("nms.cu:5:10: fatal error: THC/THC.h: No such file or directory", "newer revision"),
        ("ImportError: Please install torchao>=0.9.0 via `pip install torchao>=0.9.0`", "asks for"),
        ("TypeError: f() got an unexpected keyword argument 'num_items_in_batch'", "pin the library"),
    ],
    "gpu-arch-unsupported": [
        ("Bfloat16 is only supported on GPUs with compute capability of at least 8.0.", "float16"),
        ("ptxas a.ptx, line 9; error : Feature '.bf16' requires .target sm_80 or higher", "float16"),
        ("RuntimeError: FlashAttention only supports Ampere GPUs or newer.", "sdpa"),
        ("type fp8e4nv not supported in this architecture. The supported fp8 dtypes are", "16-bit"),
        ("The quantization method awq is not supported for the current GPU. Minimum capability: 75.", "quantization"),
        ("Found Tesla P100 which is too old to be supported by the triton GPU compiler", "torch.compile"),
        ("out of resource: shared memory, Required: 131072, Hardware limit: 65536.", "num_stages"),
        (NO_OPERATOR + TOO_OLD, "float16"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_120'", "newer toolkit"),
        ("Unsupported conversion from bf16 to f16", "float16"),
    ],
    "build-isolation": [
        ("The build backend returned an error\nModuleNotFoundError: No module named 'psutil'", "--no-build-isolation"),
        ("ModuleNotFoundError: No module named 'pkg_resources'\n[end of output]", "older setuptools"),
    ],
    "build-tools-missing": [("RuntimeError: Ninja is required to load C++ extensions", "pip install ninja")],
    "cuda-toolkit-mismatch": [
        ("MissingCUDAException: CUDA_HOME does not exist, unable to compile CUDA op(s)", "CUDA_HOME"),
        (
            "Installed CUDA version 11.8 does not match the version torch was compiled with 12.4, unable to compile",
            "matches the framework",
        ),
        ("Internal Triton PTX codegen error:\nptxas a.ptx, line 5; fatal : Unsupported .version 8.4", "TRITON_PTXAS"),
    ],
    "host-out-of-memory": [
        ("c++: fatal error: Killed signal terminated program cc1plus", "MAX_JOBS"),
        ("Shard process was signaled to shutdown with signal 9", "more RAM"),
    ],
    "no-wheel-for-platform": [
        (f"{NO_SOLUTION} torch==2.1.0 has no wheels with a matching Python ABI tag", "Python version"),
        (f"{NO_VERSION} tensorflow (from versions: none)", "Python version"),
        ("AttributeError: module 'pkgutil' has no attribute 'ImpImporter'.", "Raise the pin"),
        ("Python interpreter version (3.15) is newer than PyO3's maximum supported version (3.14)", "maximum"),
    ],
    "package-not-found": [
        (f"{NO_VERSION} trch (from versions: none)", "name"),
        (
            f"{NO_VERSION} torch==2.4.1+cu121 (from versions: 2.4.1)\n"
            "ERROR: No matching distribution found for torch==2.4.1+cu121",
            "--extra-index-url",
        ),
        (f"{CONDA}- nothing provides requested trch", "name"),
    ],
    "dependency-conflict": [
        (f"{CONDA}- package nvidia::cuda-11.8 requires b, but none of the providers can be installed", "pins"),
        ("nvidia-cuda-runtime-cu12 because these package versions have conflicting dependencies.", "pins"),
        ("Could not solve for environment specs\n__cuda >=12, which is missing on the system", "CONDA_OVERRIDE_CUDA"),
        ("The following packages have unmet dependencies:\n git : Depends: perl but it is not installable", "apt"),
        ("a 1 would require\n└─ __cuda >=12, for which no candidates were found.", "CONDA_OVERRIDE_CUDA"),
        ("a 1 would require\n└─ __glibc >=2.28,<3.0.a0, for which no candidates were found.", "OS release"),
    ],
    "gpu-out-of-memory": [
        ("ValueError: No available memory for the cache blocks.", "--max-model-len"),
        ("Free memory on device (3/22 GiB) on startup is less than desired GPU memory utilization", "Stop them"),
        ("alloc_buffer: allocating 9 MiB\nerror loading model: unable to allocate CUDA0 buffer", "-ngl"),
        ("RuntimeError: Not enough memory to handle 4096 prefill tokens.", "--max-batch-prefill-tokens"),
        ("RuntimeError: alloc_req_slots runs out of memory.", "--max-running-requests"),
    ],
    "gated-model": [
        (f"403 Client Error: Forbidden {HUB}{NO_HUB}", "HF_TOKEN"),
        ("request error: https://huggingface.co/a/b/resolve/main/config.json: status code 401", "HF_TOKEN"),
    ],
    "model-not-found": [(f"401 Client Error: Unauthorized {HUB}\nRepository Not Found {HUB}", "name")],
    "model-unsupported": [
        (
            "CONFIG_MAPPING[config_dict['model_type']]\nweb | ERROR | raise KeyError(key)\nweb | KeyError: 'a'",
            "Upgrade",
        ),
        ("tensor 'a.weight' has invalid ggml type 99 (NONE)", "Upgrade"),
        ("The Transformers implementation of A is not compatible with SGLang", "Upgrade"),
    ],
    "hub-rate-limit": [(f"429 Client Error: Too Many Requests {HUB}{NO_HUB}", "HF_HUB_OFFLINE")],
    "network-unreachable": [
        (NO_HUB, "Try again"),
        (f"Failed to establish a new connection: [Errno -2] Name\n{NO_VERSION} torch (from versions: none)", "DNS"),
    ],
    "cpu-only-build": [
        ("Unable to initialize backend 'gpu': NOT_FOUND: Could not find registered platform with name: cuda", "jax"),
        ("AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'", "CUDA build"),
    ],
    "container-cdi-mode": [("setting up CDI devices: unresolvable CDI devices nvidia.com/gpu=all", "cdi generate")],
    "cloud-quota": [("api error VpcLimitExceeded: The maximum number of VPCs has been reached.", "existing subnet")],
    "cloud-type-not-in-zone": [
        ("The resource 'projects/a/zones/us-east1-b/acceleratorTypes/nvidia-l4' was not found", "zone"),
        ("(g5.xlarge) is not supported in your requested Availability Zone (us-east-1e)", "zone"),
    ],
    "cloud-image-not-found": [("The resource 'projects/a/global/images/family/debian-9' was not found", "family")],
    "cloud-org-policy": [
        ("is not authorized to perform: ec2:A with an explicit deny in a service control policy", "policy")
    ],
    "cloud-permission-denied": [("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "create-service-linked-role")],
    "cloud-credentials": [("failed to load resource plugin aws: No valid credential sources found", "aws sso login")],
}
HEALTHY = [
    IMAGE_WARNING,
    "RuntimeWarning: numpy.ufunc size changed, may indicate binary incompatibility. Expected 192",
    "Cannot use FA version 2 is not supported due to FA2 is only supported on devices with compute capability >= 8",
    "FP8 quantized models is only supported on GPUs with compute capability >= 8.9. We will default to dequantizing",
    "CUDA_SETUP: WARNING! libcudart.so not found in any environmental path. Searching in backup paths...",
    "CUDA libdevice not found at /a; using Triton's bundled libdevice",
    "Installed CUDA version 12.1 does not match the version torch was compiled with 12.4 but since the APIs are",
    "ERROR: pip's dependency resolver does not currently take into account all the packages that are installed.",
    "warning: Attempting to deploy or update resources with 1 pending operations from previous deployment.",
    "UserWarning: Failed to load image Python extension: libtorch_cuda_cu.so: cannot open shared object file",
    "Some common causes include: (1) the process was killed by the OOM killer, (2) ray stop --force was called",
    "This can cause fd limit errors like `OSError: [Errno 24] Too many open files`.",
    "Ignore import error when loading sglang.srt.models.a: cannot import name 'A' from 'transformers'",
    "Unable to use Flash Attention V2: GPU with CUDA capability 7 5 is not supported",
    "warning: failed to get regions list: google: could not find default credentials.",
    "UserWarning: Error fetching version info <urlopen error [Errno -3] Temporary failure in name resolution>",
    "libonnxruntime_providers_tensorrt.so with error: libnvinfer.so.10: cannot open shared object file",
    "Link requires a different Python: 3.9 not in >=3.10\nSuccessfully installed numpy-2.0.2",
]
MISSING = "├─ a 1 would require\n│  └─ b 2, which does not exist (perhaps a missing channel);\n"
CLASH = "└─ a 2 would require\n   └─ b 3, which conflicts with any installable versions previously reported."
PIXI = "Cannot solve the request because of: pytorch-cuda would require\n└─ b 2, for which no candidates were found.\n"
NO_WHEEL = f"{NO_SOLUTION} a==1 has no wheels with a matching platform tag and a==2 depends on b==1, "
NO_WEIGHTS = (
    "Weights only load failed. In PyTorch 2.6, we changed the default value\nWeightsUnpickler error: Unsupported "
)
# In each log, something that comes first or is worded alike points to another cause.
MISLEADING = [
    ("dependency-conflict", CONDA + MISSING + CLASH),
    ("package-not-found", CONDA + MISSING),
    ("package-not-found", f"{CONDA}{CLASH}\n└─ c does not exist (perhaps a typo or a missing channel)."),
    ("package-not-found", f"{CONDA}- nothing provides cudatoolkit 9.0.* needed by a-1"),
    ("package-not-found", PIXI),
    ("dependency-conflict", f"{PIXI}└─ b 3, which conflicts with the versions reported above."),
    ("dependency-conflict", f"{NO_WHEEL}we can conclude that a and b==2 are incompatible."),
    ("download-corrupt", f"{NO_WEIGHTS}operand 118"),
    ("package-version-mismatch", f"{NO_WEIGHTS}global: GLOBAL a.B"),
    (
        "cpu-only-build",
        "A module that was compiled using NumPy 1.x cannot be run\nTorch not compiled with CUDA enabled",
    ),
    ("cpu-only-build", "xFormers was built for:\n PyTorch 2.4.0+cu121 with CUDA 1201 (you have 2.4.0+cpu)"),
    (
        "gpu-not-visible",
        'AssertionError("Torch not compiled with CUDA enabled")\nE RuntimeError: No CUDA GPUs are available',
    ),
    ("gpu-hardware-fault", "Out of memory [NV_ERR_NO_MEMORY]\nNVRM: RmInitAdapter failed! (0x22:0x56:1)"),
    ("gated-model", "Not enough free disk space to download the file.\nGatedRepoError: 403 Client Error."),
    (
        "cloud-quota",
        "warning: failed to get regions list: could not find default credentials\nQuota 'A' exceeded. Limit: 0",
    ),
    (
        "network-unreachable",
        "Clearsigned file isn't valid (does the network require authentication?)\nThe repository 'a' is not signed.",
    ),
    (
        "nccl-network-interface",
        "network addresses of (a, 1) cannot be retrieved (gai error: -3 - Temporary failure in name resolution)",
    ),
]


@pytest.mark.parametrize(("cause", "log"), MISLEADING)
def test_a_misleading_line_does_not_come_first(cause, log):
    assert diagnose(log)[0].cause == cause


@pytest.mark.parametrize(("cause", "log", "word"), [(cause, *one) for cause, logs in ADVICE.items() for one in logs])
def test_the_cause_comes_first_with_advice_that_fits_the_message(cause, log, word):
    first = diagnose(log)[0]
    assert (first.cause, first.severity) == (cause, "error")
    assert word in first.fix


@pytest.mark.parametrize("log", HEALTHY)
def test_a_run_that_carries_on_gives_no_error(log):
    assert [finding for finding in diagnose(log) if finding.severity == "error"] == []


def test_a_kernels_assertion_explains_the_errors_that_follow_it():
    allocation = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
    assertion = "Loss.cu:9: block: [0,0,0], thread: [1,0,0] Assertion `t >= 0 && t < n_classes` failed."
    assert [finding.cause for finding in diagnose(allocation)] == ["gpu-out-of-memory"]
    assert [finding.cause for finding in diagnose(f"{assertion}\n{allocation}")] == ["gpu-program-fault"]
