version: 1
defaults:
  timeout: 120
  env: {GREETING: hello}
  pytest_args: -p no:cacheprovider
entries:
  - {model: sandybridge, trace: false, allow_unchecked: true}
  - name: fast
    model: haswell,-bmi2
    backend: native
    shards: 2
    expect:
      tier: avx2
      executes:
        - {module: libdot.so, features: [fma], symbols: [dot_avx2]}
      never_executes:
        - {module: libdot.so, symbols: ["*_scalar"]}
  - {model: a64fx, backend: native, optional: true, with: [six], python: "3.12"}
