#pragma once

#include "test/device/program.hpp"
#include "tutti/device.hpp"

namespace tutti::test {

TUTTI_DEVICE Add add_of(const Instruction& step, std::uint64_t amount) {
  return step.signal == Instruction::kNone ? Add{} : Add{Signal{step.signal}, amount};
}
TUTTI_DEVICE Count count_of(const Instruction& step) {
  return step.counter == Instruction::kNone ? Count{} : Counter{step.counter};
}

TUTTI_DEVICE Place place_of(const Programs& programs, const Instruction& step, Ends end) {
  const WindowView window = step.device == end || step.device == Ends::both ? programs.device_window : programs.window;
  return window.at(end == Ends::to ? step.to : step.from);
}

template <class Coop, class Word>
TUTTI_DEVICE std::uint64_t on_word(const Context& context, const Instruction& step, Word word) {
  switch (step.what) {
    case Do::read:
      return context.read(Coop{}, word);
    case Do::wait:
      return context.wait(Coop{}, word, step.value, step.bits);
    case Do::wait_for_more:
      return context.wait_for_more(Coop{}, word, step.value);
    case Do::shadow:
      return context.shadow(Coop{}, word);
    default:
      return context.reset(Coop{}, word), 1;
  }
}

/// The calls that are tried with every team.
template <class Coop, class Rank>
TUTTI_DEVICE std::uint64_t in_team(const Programs& programs, const Instruction& step, const Team<Rank>& team) {
  if (step.what == Do::barrier_on_all)
    return Context::barrier_on_all(Coop{}, programs.contexts, team, Barrier{step.barrier},
                                   static_cast<Fence>(step.fence));
  Context{programs.contexts, step.context}.put(Coop{}, Rank{step.peer}, place_of(programs, step, Ends::to),
                                               place_of(programs, step, Ends::from), step.bytes,
                                               add_of(step, step.value), count_of(step));
  return 1;
}

template <class Coop>
TUTTI_DEVICE std::uint64_t in_world(const Programs& programs, const Instruction& step) {
  const Context context{programs.contexts, step.context};
  const WorldRank peer{step.peer};
  const Place to = place_of(programs, step, Ends::to);
  switch (step.what) {
    case Do::put:
    case Do::barrier_on_all:
      return in_team<Coop>(programs, step, programs.contexts.world);
    case Do::put_value:
      if (step.bytes == 2) return context.put_value(Coop{}, peer, to, static_cast<std::uint16_t>(step.value)), 1;
      return context.put_value(Coop{}, peer, to, step.value, add_of(step, 1), count_of(step)), 1;
    case Do::get:
      return context.get(Coop{}, peer, to, place_of(programs, step, Ends::from), step.bytes), 1;
    case Do::signal:
      return context.signal(Coop{}, peer, add_of(step, step.value)), 1;
    case Do::flush:
      return context.flush(Coop{});
    case Do::barrier:
      return context.barrier(Coop{}, programs.contexts.world, Barrier{step.barrier}, static_cast<Fence>(step.fence));
    default:
      return step.signal != Instruction::kNone ? on_word<Coop>(context, step, Signal{step.signal})
                                               : on_word<Coop>(context, step, Counter{step.counter});
  }
}

/// By the block's first group of that kind.
template <class Coop>
TUTTI_DEVICE void execute(const Programs& programs, Instruction& step) {
  if (Block::thread() >= Coop::threads()) return;
  const std::uint64_t result = in_world<Coop>(programs, step);
  // By the last thread, which has only what the group has shared.
  if (Coop::thread() == Coop::threads() - 1) step.result = result;
}

TUTTI_DEVICE void interpret(const Programs& programs, int block) {
  for (Instruction* step = &programs.instructions[static_cast<std::ptrdiff_t>(block) * programs.stride];
       step->what != Do::end; ++step) {
    if (step->team == In::local) {
      in_team<Block>(programs, *step, programs.contexts.local);
    } else if (step->team == In::rail) {
      in_team<Block>(programs, *step, programs.contexts.rail);
    } else if (step->group == By::thread) {
      execute<Thread>(programs, *step);
    } else if (step->group == By::warp) {
      execute<Warp>(programs, *step);
    } else {
      execute<Block>(programs, *step);
    }
    Block::all(true);
  }
}

}  // namespace tutti::test
