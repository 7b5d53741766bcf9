link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map']
# Profilers reach these by a second name.
foreach name : [
  'AllGather', 'AllReduce', 'AlltoAll', 'Bcast', 'Broadcast', 'CommAbort', 'CommCount', 'CommCuDevice', 'CommDeregister',
  'CommDestroy', 'CommFinalize', 'CommGetAsyncError', 'CommInitAll', 'CommInitRank', 'CommInitRankConfig',
  'CommInitRankScalable', 'CommRegister', 'CommRevoke', 'CommShrink', 'CommSplit', 'CommUserRank', 'CommWindowDeregister',
  'CommWindowRegister', 'DevCommCreate', 'DevCommDestroy', 'Gather', 'GetErrorString', 'GetLastError', 'GetUniqueId',
  'GetVersion', 'GroupEnd', 'GroupSimulateEnd', 'GroupStart', 'MemAlloc', 'MemFree', 'Recv', 'RedOpCreatePreMulSum',
  'RedOpDestroy', 'Reduce', 'ReduceScatter', 'ResetDebugInit', 'Scatter', 'Send', 'GinBarrierCreateRequirement', 'LLA2ACalcSlots',
  'LLA2ACreateRequirement', 'LsaBarrierCreateRequirement', 'TeamLsa', 'TeamRail', 'TeamRankToLsa', 'TeamRankToWorld',
  'TeamWorld',
]
  link_args += '-Wl,--defsym=pnccl@0@=nccl@0@'.format(name)
endforeach

drop_in_lib = static_library('drop-in', 'calls.cpp', 'group.cpp', 'handle.cpp', 'lifetime.cpp', 'rest.cpp', 'result.cpp',
  dependencies: internals_dep,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  build_by_default: false,
)

# Out of the loader's path, so that nothing gets them unasked.
drop_in_folder = get_option('libdir') / 'tutti'
drop_ins = {}
foreach name, version : with_hip ? {'nccl': '2', 'rccl': '1'} : {'nccl': '2'}
  drop_ins += {name: shared_library(name,
    link_whole: drop_in_lib,
    dependencies: internals_dep,
    link_args: link_args,
    link_depends: 'exports.map',
    soversion: version,
    install: true,
    install_dir: drop_in_folder,
  )}
endforeach
