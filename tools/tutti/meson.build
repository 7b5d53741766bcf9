tutti_command = executable('tutti', 'bench.cpp', 'main.cpp', 'measure.cpp', 'run.cpp',
  dependencies: [cli11_dep, harness_dep, json_dep],
  install: true,
)
