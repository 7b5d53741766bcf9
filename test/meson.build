add_test_setup('usual', exclude_suites: 'slow', is_default: not meson.is_subproject())
add_test_setup('all')

test_includes = include_directories('.')
catch_main_lib = static_library('catch-main', 'support/main.cpp', dependencies: catch_dep,
                                override_options: 'optimization=0')
catch_main_dep = declare_dependency(link_with: catch_main_lib, dependencies: catch_dep,
                                    include_directories: test_includes)
fixture_lib = static_library('fixture', 'support/fixture.cpp', dependencies: [catch_main_dep, harness_dep],
                         override_options: 'optimization=1')
fixture_dep = declare_dependency(link_with: fixture_lib, dependencies: [catch_main_dep, gpu_dep, harness_dep])
# Test code is large and cold: optimising it costs more time than it saves.
quick_build = ['optimization=0']
# One kernel holds every call of the device API for every group, and may spill.
spills = with_cuda ? ['-Xptxas=-w'] : []
rig_lib = static_library('rig', 'device/on_host.cpp', 'device/rig.cpp',
                         with_gpu ? compile_gpu.process('device/on_gpu.cu', extra_args: spills) : [],
                         cpp_args: with_gpu ? '-DTUTTI_WITH_GPU_PROGRAMS' : [], dependencies: fixture_dep,
                         override_options: quick_build + single_objects)
rig_dep = declare_dependency(link_with: rig_lib, dependencies: fixture_dep)

unit_test = executable('unit-test',
  'unit/abi_test.cpp',
  'unit/anonymous_test.cpp',
  'unit/arithmetic_test.cpp',
  'unit/clients_test.cpp',
  'unit/copy_queue_test.cpp',
  'unit/fabric_options_test.cpp',
  'unit/failover_test.cpp',
  'unit/log_test.cpp',
  'unit/options_test.cpp',
  'unit/packing_test.cpp',
  'unit/path_test.cpp',
  'unit/plan_test.cpp',
  'unit/routes_test.cpp',
  'unit/startup_test.cpp',
  'unit/tcp_cabling_test.cpp',
  'unit/tcp_test.cpp',
  'unit/tile_test.cpp',
  'unit/tunnel_test.cpp',
  'unit/width_test.cpp',
  dependencies: [doctor_dep, fixture_dep],
  override_options: quick_build,
)
test('unit', unit_test, suite: 'unit', timeout: 300)

# Where the collective tests run: each transport on each platform. Those tagged [host] use its memory, or close one
# thread's communicator while another's call waits.
transports = {'shm': {'TUTTI_TRANSPORT': 'shm'}, 'tcp': {'TUTTI_TRANSPORT': 'tcp'}}
stand_in = []
if verbs_dep.found()
  subdir('softnic')
  stand_in = [softnic_lib]
  on_stand_in = {'TUTTI_TRANSPORT': 'verbs', 'LD_LIBRARY_PATH': softnic_dir, 'SOFTNIC_NODES': '16'}
  # Fewer ranks than nodes make an open chain.
  transports += {'stand-in': on_stand_in, 'relays': on_stand_in + {'SOFTNIC_CABLING': 'ring'}}
  verbs_test = executable('verbs-test',
    'verbs/device_test.cpp',
    'verbs/discovery_test.cpp',
    'verbs/doctor_test.cpp',
    'verbs/drivers_test.cpp',
    'verbs/failover_test.cpp',
    'verbs/forwarding_test.cpp',
    'verbs/map_test.cpp',
    'verbs/network_test.cpp',
    'verbs/relay_test.cpp',
    'verbs/simulation_test.cpp',
    'verbs/split_test.cpp',
    'verbs/verbs_test.cpp',
    dependencies: [softnic_dep, rig_dep, doctor_dep],
    override_options: quick_build,
  )
  env = {'LD_LIBRARY_PATH': softnic_dir}
  test('verbs', verbs_test, args: '~[ring]~[device]~[doctor]~[failover]~[simulation]~[.]', suite: 'unit', env: env, timeout: 300)
  test('doctor', verbs_test, args: '[doctor]', suite: 'unit', env: env, timeout: 300)
  test('fault simulation', verbs_test, args: '[simulation]', suite: ['host', 'long'], env: env, timeout: 300)
  foreach tag : ['ring', 'failover']
    test(tag, verbs_test, args: '[' + tag + ']', suite: 'host', env: env, timeout: 300)
    test(tag, verbs_test, args: '[' + tag + ']~[host]', suite: 'gpu', env: env + {'TUTTI_DEVICE': gpu_platform}, timeout: 300,
         kwargs: alone)
  endforeach
endif

# The tests of HIP's host code run these too.
portable_tests = static_library('portable-tests',
  'collective/broadcast_test.cpp',
  'collective/failure_test.cpp',
  'collective/poison_test.cpp',
  'collective/results_test.cpp',
  dependencies: fixture_dep,
  override_options: quick_build,
)
collective_test = executable('collective-test',
  'collective/c_interface_test.cpp',
  'collective/closing_test.cpp',
  'collective/fused_test.cpp',
  'collective/packing_test.cpp',
  'collective/process_test.cpp',
  'collective/refusal_test.cpp',
  'collective/split_test.cpp',
  'collective/transfer_test.cpp',
  with_gpu ? ['gpu/stream_test.cpp', compile_gpu.process('collective/running_sums.cu')] : [],
  with_cuda ? ['gpu/cuda_test.cpp', compile_cuda.process('gpu/neighbours.cu')] : [],
  link_whole: portable_tests,
  dependencies: fixture_dep,
  override_options: quick_build,
)

# Tests that start other programs cannot run under an emulator.
native = not meson.is_cross_build()
foreach suite, device : {'host': 'host', 'gpu': gpu_platform}
  foreach transport, variables : transports
    env = variables + {'TUTTI_DEVICE': device}
    common = {'suite': suite, 'depends': stand_in, 'timeout': 150} + turns[suite]
    test(transport + ' results', collective_test, args: suite == 'gpu' ? '[results]~[host]' : '[results]', env: env,
         kwargs: common + {'suite': transport in ['tcp', 'relays'] and suite == 'host' ? 'slow' : suite, 'timeout': 300})
    test(transport + ' packing', collective_test, args: suite == 'gpu' ? '[packing]~[host]' : '[packing]', env: env, kwargs: common)
    test(transport + ' failures', collective_test, args: suite == 'gpu' ? '[failure]~[host],[gpu],[replay]' : '[failure]', env: env, kwargs: common)
    # A command or a window is free again once the peer has answered. TSan cannot follow that order through another
    # process's writes, so it judges the stand-in only with ranks as threads.
    hidden_from_tsan = 'SOFTNIC_NODES' in variables and get_option('b_sanitize') == 'thread'
    if native and with_command and not hidden_from_tsan
      fabric = {'SOFTNIC_FABRIC': meson.current_build_dir() / '@0@-@1@.fabric'.format(suite, transport)}
      test(transport + ' processes', tutti_command, args: ['run', '-n', '3', '--', collective_test, '[quick]'],
           env: env + fabric, kwargs: common)
      if device == 'cuda'
        test(transport + ' memcheck', find_program('command/memcheck'), args: [tutti_command, collective_test],
             env: env + fabric, kwargs: common)
      endif
      test(transport + ' killed and frozen', collective_test, args: '[process]',
           env: env + {'SOFTNIC_FABRIC': fabric['SOFTNIC_FABRIC'] + '-faults'}, kwargs: common)
    endif
  endforeach
  if native and with_command
    test('mixed transports', find_program('command/mixed'), args: tutti_command, env: {'TUTTI_DEVICE': device},
         suite: suite, timeout: 300, kwargs: turns[suite])
  endif
  test('C interface', collective_test, args: '[c]', env: {'TUTTI_DEVICE': device}, suite: suite, kwargs: turns[suite])
  test('beyond 4 GiB', collective_test, args: '[huge]', env: {'TUTTI_DEVICE': device}, suite: [suite, 'huge'],
       timeout: 600, kwargs: alone)
endforeach

if native and with_command
  # It preloads the drop-in into a program that has no sanitizer.
  test('run', find_program('command/run'), args: [tutti_command, hello_example],
       depends: [drop_ins['nccl'], ggml_shim], env: {'ASAN_OPTIONS': 'verify_asan_link_order=0'}, suite: 'command', timeout: 120)
  test('signals', find_program('command/signals'), args: tutti_command, suite: 'command', timeout: 120)
  test('limits', find_program('command/limits'), args: [tutti_command, hello_example], suite: 'command', timeout: 240)
  test('machines', find_program('command/machines'), args: [hello_example, drop_ins['nccl']], suite: 'install',
       timeout: 240)
  test('cables', find_program('command/cables'), args: [tutti_command, collective_test], suite: 'install', timeout: 400)
  test('hosts', find_program('command/hosts'), args: [tutti_command, hello_example], depends: drop_ins['nccl'],
       suite: 'install', timeout: 240)
  test('hosts, with an outage', find_program('command/hosts'), args: [tutti_command, hello_example, 'slow'],
       depends: drop_ins['nccl'], suite: 'slow', timeout: 400)
  test('bench', find_program('command/bench'), args: tutti_command, suite: 'command', timeout: 120)
  if verbs_dep.found()
    test('doctor', find_program('command/doctor'), args: [tutti_command, softnic_dir], depends: stand_in,
         suite: 'command', timeout: 120)
    stuck_nccl = shared_module('stuck-nccl', 'command/stuck_nccl.cpp', include_directories: private_includes)
    # Its ranks are processes over the stand-in, which TSan cannot judge.
    foreach suite, device : get_option('b_sanitize') == 'thread' ? {} : {'host': 'host', 'gpu': gpu_platform}
      test('qualify', find_program('command/qualify'), args: [tutti_command, softnic_dir, drop_ins['nccl'], stuck_nccl],
           depends: stand_in, env: {'TUTTI_DEVICE': device}, suite: [suite, 'command'], timeout: 400, kwargs: turns[suite])
    endforeach
  endif
  test('status', find_program('command/status'), args: tutti_command, suite: 'command', timeout: 120)
  test('cores', find_program('command/cores'), args: hello_example, suite: 'command')
  test('mpirun', find_program('command/mpirun'), args: hello_example, suite: 'install', timeout: 120)
  test('symbols', find_program('command/symbols'), args: tutti_lib, suite: 'install')
  test('install', find_program('command/install'), args: meson.project_build_root(),
       depends: [tutti_command, tutti_lib, ggml_shim], suite: 'install', timeout: 120)
endif
test('layers', find_program('command/layers'), suite: 'command')
test('snippets', find_program('command/snippets'), suite: 'command')
subdir('device')
subdir('sdma')
subdir('linking')
subdir('hip')
subdir('leaks')
subdir('nccl')
subdir('ggml')
subdir('python')
