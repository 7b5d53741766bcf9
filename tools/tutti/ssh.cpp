#include "tools/tutti/ssh.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/base/number.hpp"
#include "lib/base/text.hpp"
#include "tools/tutti/job.hpp"
#include "tools/tutti/program.hpp"

namespace tutti::cli {
namespace {

using detail::Clock;
using detail::Fd;
using namespace std::chrono_literals;

constexpr std::size_t kLongestLine = 64 << 10;

/// Starts ssh on these standard streams. It has a group of its own, so that only this process hears the job's signals.
pid_t start_ssh(std::vector<std::string> arguments, const std::array<const Fd*, 3>& streams) {
  const pid_t pid = detail::or_fail(fork(), "start ssh");
  if (pid != 0) return pid;
  setpgid(0, 0), prctl(PR_SET_PDEATHSIG, SIGKILL);
  const sigset_t none{};
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int number = 0; const Fd* stream : streams) stream ? dup2(stream->get(), number++) : number++;
  arguments.insert(arguments.begin(), "ssh");
  Program{arguments}.exec();
}

/// As much as the file takes. A reader that has gone is not this rank's failure.
void write_to(int file, std::string_view text) {
  for (ssize_t written = 0; !text.empty() && (written = write(file, text.data(), text.size())) > 0;)
    text.remove_prefix(static_cast<std::size_t>(written));
}

std::string quoted_for_shell(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? std::string{"'\\''"} : std::string{letter};
  return quoted + "'";
}

}  // namespace

std::string hostname_of(const std::string& host) {
  Pipe settings;
  const pid_t ssh = start_ssh({"-G", "-T", "--", host}, {nullptr, &settings.in, nullptr});
  settings.in = {};
  std::string text;
  std::array<char, 4096> part{};
  for (ssize_t got = 0; (got = read(settings.out.get(), part.data(), part.size())) > 0;) text.append(part.data(), got);
  waitpid(ssh, nullptr, 0);
  constexpr std::string_view kKey = "hostname ";
  for (const std::string_view line : detail::split(text, "\n"))
    if (line.starts_with(kKey)) return std::string{line.substr(kKey.size())};
  detail::fail("ssh does not take the host {:?}", host);
}

SshSession::SshSession(const std::string& host, Marks marks) {
  sigset_t passed = Job::signals();
  sigaddset(&passed, SIGCONT);
  sigprocmask(SIG_BLOCK, &passed, nullptr);
  signals_ = Fd{detail::or_fail(signalfd(-1, &passed, SFD_CLOEXEC), "watch signals")};

  // Only this goes through the host's shell. A rank has no terminal on which ssh could ask for a password.
  const std::string agent = R"(sh -c 'test -x "$0" && exec "$0" agent; exec tutti agent' )" +
                            quoted_for_shell(std::filesystem::canonical("/proc/self/exe").string());
  const std::string keep_alive = fmt::format("-oServerAliveInterval={}", kSilentSeconds / 3);
  Pipe input;
  Pipe output;
  Pipe errors;
  ssh_ = start_ssh({"-T", "-oBatchMode=yes", "-oConnectTimeout=30", keep_alive, "--", host, agent},
                   {&input.out, &output.in, &errors.in});
  std::signal(SIGPIPE, SIG_IGN);
  input_ = std::move(input.in);
  outputs_.push_back({std::move(output.out), marks.drops_output ? -1 : STDOUT_FILENO, std::move(marks.output)});
  outputs_.push_back({std::move(errors.out), STDERR_FILENO, std::move(marks.errors)});
}

int SshSession::run(std::span<const std::uint8_t> order) {
  write_to(input_.get(), {reinterpret_cast<const char*>(order.data()), order.size()});
  // On a thread, since a pager may hold the output up for any time.
  const std::jthread heart{[&](const std::stop_token& stop) {
    for (int tick = 1; !stop.stop_requested(); ++tick, std::this_thread::sleep_for(50ms))
      if (tick % 100 == 0) write_to(input_.get(), std::string{'\0'});
  }};
  std::optional<int> own_status;
  // Helpers of the rank get a moment for their last lines.
  for (detail::Time last = detail::Time::max(); Clock::now() < last;) {
    std::array<pollfd, 3> files{};
    for (std::size_t i = 0; i < files.size(); ++i)
      files[i] = {(i < outputs_.size() ? outputs_[i].from : signals_).get(), POLLIN, 0};
    if (int how = 0; !own_status && waitpid(ssh_, &how, WNOHANG) == ssh_) own_status = status_of(how);
    // A master connection that ssh leaves running may keep its errors open.
    if (poll(files.data(), files.size(), own_status ? 0 : 100) == 0 && own_status) break;
    for (std::size_t i = 0; i < outputs_.size(); ++i)
      if (files[i].revents != 0) outputs_[i].take();
    if (signalfd_siginfo signal{}; files.back().revents != 0 && read(signals_.get(), &signal, sizeof signal) > 0)
      write_to(input_.get(), std::string{static_cast<char>(signal.ssi_signo)});
    if (outputs_[0].status && outputs_[1].status) last = std::min(last, Clock::now() + 1s);
  }
  return outputs_[1].status.value_or(own_status.value_or(EXIT_FAILURE));
}

void SshSession::Output::take() {
  std::array<char, 4096> part{};
  const ssize_t got = read(from.get(), part.data(), part.size());
  for (const char letter : std::span{part}.first(std::max<ssize_t>(got, 0))) {
    if (letter == kEndOfRank[0] && !line.empty()) end_line();
    line += letter;
    if (letter == '\n' || letter == '\r' || line.size() >= kLongestLine) end_line();
  }
  if (got > 0) return;
  from = {};
  if (!line.empty()) end_line();
}

/// A progress bar ends its lines with a return.
void SshSession::Output::end_line() {
  const std::string text = std::exchange(line, {});
  const bool ends_pair = std::exchange(is_after_return, text.ends_with('\r')) && text == "\n";
  const bool is_open = !mark.empty() && !is_after_return && !text.ends_with('\n');
  if (text.starts_with(kEndOfRank)) {
    status = detail::parse_number<int>(detail::trimmed(text.substr(kEndOfRank.size())));
  } else {
    write_to(to, (ends_pair ? "" : mark) + text + (is_open ? "\n" : ""));
  }
}

}  // namespace tutti::cli
