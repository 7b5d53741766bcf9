device_test = executable('device-test', 'barrier_test.cpp', 'calls_test.cpp', 'local_test.cpp', 'resources_test.cpp',
                         dependencies: rig_dep, override_options: quick_build)

foreach suite, device : {'host': 'host', 'gpu': gpu_platform}
  common = {'suite': ['device', suite], 'depends': stand_in, 'timeout': 200} + turns[suite]
  foreach transport, variables : transports
    test(transport, device_test, env: variables + {'TUTTI_DEVICE': device}, kwargs: common)
  endforeach
  test('copy engine', device_test, kwargs: common,
       env: transports['shm'] + {'TUTTI_DEVICE': device, 'TUTTI_COPY_THRESHOLD': '1K'})
  if verbs_dep.found()
    test('fabrics', verbs_test, args: '[device]', env: {'LD_LIBRARY_PATH': softnic_dir, 'TUTTI_DEVICE': device},
         kwargs: common)
  endif
  if native and with_command
    test('two machines', find_program('rail'), args: [tutti_command, device_test], env: {'TUTTI_DEVICE': device},
         kwargs: common)
  endif
endforeach

if native and with_command
  test('status', find_program('status'), args: [tutti_command, device_test], suite: ['device', 'command'], timeout: 120)
  test('on TCP cables', find_program('../command/cables'), args: [tutti_command, collective_test, device_test],
       suite: 'slow', timeout: 1200)
endif
