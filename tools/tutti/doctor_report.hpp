// The doctor's findings as text, and as JSON.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tools/doctor/findings.hpp"

namespace tutti::cli {

struct ReportStyle {
  int ranks;  // that the machine was checked for
  bool has_verdict;
  std::function<std::string(std::string_view)> filter;  // all text goes through it
};

std::string text_report(const doctor::Findings& findings, const ReportStyle& style);
std::string json_report(const doctor::Findings& findings, const ReportStyle& style);

}  // namespace tutti::cli
