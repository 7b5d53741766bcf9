# Linking the shim first has the effect of preloading it.
ggml_mock = shared_library('ggml-mock', 'mock.cpp', dependencies: fmt_headers, include_directories: private_includes)
test('ggml shim',
     executable('ggml-test', 'shim_test.cpp', link_with: [ggml_shim, ggml_mock], dependencies: fixture_dep,
                override_options: quick_build),
     suite: 'unit', timeout: 120)
