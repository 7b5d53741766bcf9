hello_example = executable('hello', 'hello.cpp', dependencies: tutti_dep)
groups_example = executable('groups', 'groups.cpp', dependencies: tutti_dep)
if with_command
  test('groups example', tutti_command, args: ['run', '-n', '5', '--', groups_example], suite: 'host')
endif

# These are one source for the host and for the GPU.
foreach name, ranks : {'decode': '3', 'ping_pong': '2', 'dispatch': '4'}
  builds = {'host': executable(name.replace('_', '-'), name + '.cpp', dependencies: [tutti_dep, threads_dep])}
  if with_gpu
    object = compile_gpu.process(name + '.cpp', extra_args: with_cuda ? ['-x', 'cu'] : [])
    builds += {'gpu': executable(name.replace('_', '-') + '-gpu', object, dependencies: [tutti_dep, gpu_dep],
                                 link_language: 'cpp')}
  endif
  foreach suite, example : with_command ? builds : {}
    test(name + ' example', tutti_command, args: ['run', '-n', ranks, '--', example], suite: ['device', suite],
         timeout: 120, kwargs: turns[suite])
  endforeach
endforeach

foreach name : with_cuda ? ['hello_cuda', 'decode_graph', 'pass_on'] : []
  example = executable(name.replace('_', '-'), compile_gpu.process(name + '.cu'), dependencies: [tutti_dep, gpu_dep],
                       link_language: 'cpp')
  if with_command
    test(name + ' example', tutti_command, args: ['run', '-n', '3', '--', example], suite: 'gpu', kwargs: alone)
  endif
endforeach
