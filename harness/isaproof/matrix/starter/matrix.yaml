# The CPUs that this project is tested on. `isaproof matrix` runs them all, and
# `isaproof models` lists the others.
version: 1

defaults:
  timeout: 600  # Seconds for one test.
  # cmake: .  # Build this CMake project for each CPU, and run its CTest tests.
  # with: [dist/]  # Test these wheels, requirements or folders in place of the project.
  # pytest_args: --pyargs mypackage  # For tests that ship inside a package.

entries:
  - model: x86-64-v2  # No AVX, as on many virtual machines.
  - model: sandybridge  # AVX without AVX2.
  - name: haswell-no-xsave  # CPUID shows AVX, and the operating system has it off.
    model: haswell,-xsave
  - model: zen3  # AVX2 without AVX-512.
    # Prove that the fast path is taken, and give the tests a value as cpu_model.expect["tier"]:
    # expect:
    #   tier: avx2
    #   executes:
    #     - {module: "_native.*", features: [fma]}
    #   never_executes:
    #     - {module: "_native.*", symbols: ["*_scalar"]}
  - model: skylake-avx512  # AVX-512 without VNNI.
    optional: true  # Needs AVX-512 hardware or Intel SDE, which the workflow sets up.
  - model: cortex-a53  # Arm's baseline: no dot product, no LSE atomics.
  - model: neoverse-n1  # Graviton 2.
  - model: a64fx  # SVE without the dot product.
