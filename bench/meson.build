executable('idle', 'idle.cpp', dependencies: harness_dep)
executable('proxy', 'proxy.cpp', dependencies: harness_dep)
executable('relay', 'relay.cpp', dependencies: harness_dep)
shared_module('python-overhead', 'python_overhead.cpp', dependencies: tutti_dep)

if with_cuda
  executable('fused', 'fused.cpp', compile_cuda.process('fused_kernel.cu'), dependencies: harness_dep)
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
    'arena.cpp', 'floor.cpp', 'inputs.cpp', 'main.cpp', 'nccl.cpp', 'reference.cpp', 'tutti.cpp', 'wiring.cpp',
    compile_cuda.process('instruments.cu', 'reference_kernel.cu'),
    dependencies: [softnic_dep, cli11_dep, harness_dep],
    link_args: '-Wl,--export-dynamic-symbol=realpath',
  )
endif

mpi_dep = dependency('ompi-c', required: false, include_type: 'system')
if mpi_dep.found()
  executable('against-mpi', 'inputs.cpp', 'mpi.cpp', cpp_args: '-DOMPI_SKIP_MPICXX', dependencies: [harness_dep, mpi_dep],
             override_options: 'optimization=3')
endif
