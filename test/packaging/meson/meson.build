project('engine', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=release'])

executable('engine', 'hello.cpp', dependencies: dependency('tutti', fallback: 'tutti'))
