sources += files(
  'arguments.cpp', 'beacon.cpp', 'communicator.cpp', 'costs.cpp', 'group.cpp', 'listener.cpp', 'plan.cpp',
  'resources.cpp', 'split.cpp', 'transfers.cpp', 'twins.cpp', 'watchdog.cpp',
)
