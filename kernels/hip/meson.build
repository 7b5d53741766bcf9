hipcc = find_program('hipcc', '/opt/rocm/bin/hipcc', required: wanted)
with_hip = false
if not hipcc.found()
  subdir_done()
endif

# Results may not depend on the compiler's defaults.
hipcc_args = ['-x', 'hip', '-std=c++20', '-O3', '-fPIC', '-fvisibility=hidden', '-Wall', '-Wextra',
              '-fno-fast-math', '-ffp-contract=off', '-fno-gpu-flush-denormals-to-zero',
              '-fhip-fp32-correctly-rounded-divide-sqrt',
              '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include']
foreach arch : get_option('hip_archs')
  hipcc_args += '--offload-arch=' + arch
endforeach

# This fails if hipcc is too old for a target, and otherwise lists the headers, which tells where ROCm is.
probe = run_command(hipcc, hipcc_args, '--cuda-host-only', '-M', '-c', files('../../lib/runtime/gpu/hip.hpp'), check: false)
if probe.returncode() != 0
  problem = '@0@ cannot build for @1@. Name your GPUs with -Dhip_archs, or use a newer ROCm. It says:\n@2@'.format(
    hipcc.full_path(), ', '.join(get_option('hip_archs')), probe.stderr())
  if wanted.enabled()
    error(problem)
  endif
  message('Going on without HIP: ' + problem)
  subdir_done()
endif
with_hip = true
rocm_root = probe.stdout().split('/include/hip/hip_runtime_api.h')[0].split()[-1]

# Not find_library, whose run path is dropped at installation.
search_args = rocm_root == '/usr' ? [] : ['-L' + rocm_root / 'lib', '-Wl,-rpath,' + rocm_root / 'lib']
hip_args = ['-DTUTTI_WITH_HIP', '-D__HIP_PLATFORM_AMD__', '-isystem', rocm_root / 'include']
hip_dep = declare_dependency(compile_args: hip_args, link_args: search_args + ['-lamdhip64'])

if get_option('werror')
  hipcc_args += '-Werror'
endif
compile_hip = generator(hipcc, output: '@BASENAME@.hip.o', depfile: '@BASENAME@.hip.d',
                        arguments: hipcc_args + ['@EXTRA_ARGS@', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
