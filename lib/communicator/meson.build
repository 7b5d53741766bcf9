sources += files(
  'arguments.cpp', 'calibration.cpp', 'communicator.cpp', 'device_buffers.cpp', 'group.cpp', 'listener.cpp', 'plan.cpp',
  'resources.cpp', 'split.cpp', 'status_writer.cpp', 'transfers.cpp', 'watchdog.cpp',
)
