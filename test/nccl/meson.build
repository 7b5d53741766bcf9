drop_in_test = executable('drop-in-test', 'calls_test.cpp', 'lifetime_test.cpp', 'pytorch_test.cpp',
                          'refusals_test.cpp', link_with: drop_ins['nccl'], dependencies: fixture_dep, override_options: quick_build)

foreach suite, device : {'host': 'host', 'gpu': gpu_platform}
  foreach transport : ['shm', 'tcp']
    test(transport + ' drop-in', drop_in_test, args: suite == 'gpu' ? '~[host]' : [], suite: suite, timeout: 120,
         kwargs: turns[suite],
         env: {'TUTTI_DEVICE': device, 'TUTTI_TRANSPORT': transport, 'TUTTI_SOCKET_IFNAME': 'lo', 'TUTTI_ON_FAILURE': 'report'})
  endforeach
endforeach

if is_variable('softnic_dep')
  test('drop-in settings',
       executable('drop-in-settings-test', 'settings_test.cpp', link_with: drop_ins['nccl'],
                  dependencies: [fixture_dep, softnic_dep], override_options: quick_build),
       env: {'LD_LIBRARY_PATH': softnic_dir}, suite: 'unit', timeout: 120)
endif

if native and with_command
  test('drop-in', find_program('preload'), args: [tutti_command, drop_ins['nccl']], suite: 'install', timeout: 120)
  foreach client : ['ctypes', 'torch', 'lazy torch']
    test('drop-in from ' + client, find_program('on_gpu'), args: [tutti_command, client], depends: drop_ins['nccl'],
         suite: 'gpu', timeout: 200, kwargs: alone)
  endforeach
endif
