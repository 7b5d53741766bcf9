executable('idle', 'idle.cpp', dependencies: harness_dep)

if with_cuda
  executable('puts', 'puts.cpp', compile_cuda.process('puts_kernel.cu'), dependencies: harness_dep)
endif

if cli11_dep.found()
  executable('soak', 'soak.cpp', with_cuda ? compile_cuda.process('soak_kernel.cu') : [],
    cpp_args: '-DSOAK_WITH_CUDA=@0@'.format(with_cuda),
    dependencies: [cli11_dep, harness_dep],
  )
endif

if with_cuda and verbs_dep.found() and cli11_dep.found()
  side_by_side = executable('side-by-side',
    'main.cpp', 'nccl.cpp', 'reference.cpp', 'tutti.cpp', compile_cuda.process('reference_kernel.cu'),
    dependencies: [softnic_dep, cli11_dep, harness_dep],
    link_args: '-Wl,--export-dynamic-symbol=realpath',
  )
endif
