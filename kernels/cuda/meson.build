nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: wanted)
with_cuda = nvcc.found()
if not with_cuda
  subdir_done()
endif

cuda_version = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
if cuda_version.version_compare('<12.3')
  problem = '@0@ is of CUDA @1@, and tutti needs 12.3 or later.'.format(nvcc.full_path(), cuda_version)
  if wanted.enabled()
    error(problem)
  endif
  warning('Going on without CUDA: ' + problem)
  with_cuda = false
  subdir_done()
endif

# nvcc may be a link or a wrapper, so it is asked where the toolkit is.
report = run_command(nvcc, '--dryrun', '-c', 'x.cu', check: true).stderr()
cuda_root = report.split('#$ TOP=')[1].split('\n')[0].strip()
cuda_includes = ['-isystem', cuda_root / 'include']
# Linked statically, so the library loads on a machine with no CUDA.
cudart_dep = declare_dependency(
  compile_args: cuda_includes,
  dependencies: [cpp.find_library('cudart_static', dirs: [cuda_root / 'lib64', cuda_root / 'lib']),
                 dl_dep, cpp.find_library('rt'), threads_dep],
)

# With contraction, a norm's bits would differ from the host's.
nvcc_args = ['-std=c++20', '-O3', '--fmad=false', '--threads', '2', '-Xptxas=-warn-spills,-warn-lmem-usage',
             '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra',
             '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include']
if get_option('werror')
  nvcc_args += ['--Werror=all-warnings', '-Xcompiler=-Werror']
endif

# The kernels use nothing newer than compute capability 9.0. So they are compiled once for it, and that PTX is assembled
# for each later GPU. The newest PTX is kept too, for the driver to assemble on a GPU that has no binary.
known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
library_targets = []
program_targets = []
newest_ptx = '0'
foreach arch : get_option('nvcc_archs')
  ptx = arch.version_compare('>=90') ? '90' : arch
  newest_ptx = ptx.version_compare('>' + newest_ptx) ? ptx : newest_ptx
  target = '-gencode=arch=compute_@0@,code='.format(ptx)
  binary = [target + 'sm_' + arch]
  if ptx != arch and 'sm_' + arch.strip('af') not in known
    warning('CUDA @0@ does not know sm_@1@. Such a GPU will assemble the kernels at its first start.'.format(cuda_version, arch))
    binary = []
  endif
  library_targets += binary
  if program_targets.length() == 0
    program_targets = binary + [target + 'compute_' + ptx]
  endif
endforeach
library_targets += '-gencode=arch=compute_@0@,code=compute_@0@'.format(newest_ptx)

# Not Meson's CUDA language: before 1.7 it misses changed headers, and its debug builds slow kernels down.
nvcc_args += ['@EXTRA_ARGS@', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
products = {'output': '@BASENAME@.cu.o', 'depfile': '@BASENAME@.cu.d'}
compile_cuda_library = generator(nvcc, arguments: library_targets + nvcc_args, kwargs: products)
# For tests, benchmarks and examples.
compile_cuda = generator(nvcc, arguments: program_targets + nvcc_args, kwargs: products)
