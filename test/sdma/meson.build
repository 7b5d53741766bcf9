cpp = meson.get_compiler('cpp')
engine_lib = static_library('softsdma', 'engine.cpp', 'thunk.cpp', include_directories: [private_includes, test_includes],
                            dependencies: [fmt_dep, threads_dep], pic: true)
stand_in_thunks = {}
foreach device, source : {'host': 'on_host.cpp'} + (with_cuda ? {'cuda': 'on_cuda_gpu.cpp'} : {})
  stand_in_thunks += {device: shared_module('softsdma-' + device, source, link_whole: engine_lib,
                                            include_directories: test_includes,
                                            dependencies: [fmt_dep, threads_dep, device == 'cuda' ? cudart_dep : []])}
endforeach

sdma_test = executable('sdma-test', 'queue_test.cpp', native and cpp.has_header('hsakmt.h') ? 'declarations_test.cpp' : [],
                       dependencies: rig_dep, override_options: quick_build)
test('packets', sdma_test, args: '[packets]', suite: ['sdma', 'unit'])

foreach device, thunk : stand_in_thunks
  suite = device == 'host' ? 'host' : 'gpu'
  env = {'TUTTI_DEVICE': device, 'TUTTI_TRANSPORT': 'shm', 'TUTTI_THUNK': thunk.full_path(), 'TUTTI_COPY_THRESHOLD': '1'}
  common = {'suite': ['sdma', suite], 'depends': thunk, 'timeout': 200} + turns[suite]
  test('queues', sdma_test, args: '[sdma]', env: env, kwargs: common)
  test('all puts', device_test, env: env, kwargs: common)
  test('large puts, lagging', device_test, env: env + {'TUTTI_COPY_THRESHOLD': '1K', 'SOFTSDMA_LAG_US': '3000'}, kwargs: common)
  if native and with_command
    test('processes', tutti_command, args: ['run', '-n', '3', '--', device_test, '[device]'], env: env, kwargs: common)
    # A source is free again once the peer has answered, and TSan cannot follow that through another process.
    if get_option('b_sanitize') != 'thread'
      test('qualify', find_program('qualify'), args: tutti_command, env: env, kwargs: common)
    endif
  endif
endforeach

# Relacy switches stacks and replaces operator new, which neither a sanitizer nor an emulator bears.
if native and get_option('b_sanitize') == 'none' and cpp.has_header('relacy/relacy.hpp')
  test('model', executable('sdma-model', 'model.cpp', include_directories: public_includes,
                           cpp_args: '-U_FORTIFY_SOURCE', override_options: 'optimization=1'),
       suite: 'sdma', timeout: 300)
endif
