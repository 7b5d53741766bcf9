// The compiled part of fmt. Distributions ship it only as a shared library, which an engine's container may lack,
// and its header-only mode would compile this again for every file.

#include <fmt/format-inl.h>

// The templates that fmt's other headers only declare. Its versions keep them in either namespace.
using namespace fmt;
using namespace fmt::detail;

template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template std::locale locale_ref::get<std::locale>() const;
template thousands_sep_result<char> fmt::detail::thousands_sep_impl(locale_ref);
template char fmt::detail::decimal_point_impl(locale_ref);
#if FMT_VERSION < 110100
template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);
#endif
