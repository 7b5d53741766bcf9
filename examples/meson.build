hello_example = executable('hello', 'hello.cpp', dependencies: tutti_dep)

if with_cuda
  decode_example = executable('decode-graph', compile_cuda.process('decode_graph.cu'),
                              dependencies: [tutti_dep, cudart_dep], link_language: 'cpp')
  if with_command
    test('decode example', tutti_command, args: ['run', '-n', '2', '--', decode_example], suite: 'gpu',
         is_parallel: false, timeout: 120)
  endif
endif
