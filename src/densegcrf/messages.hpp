// Builds the core's error messages.
#ifndef DENSEGCRF_MESSAGES_HPP_
#define DENSEGCRF_MESSAGES_HPP_

#include <sstream>
#include <stdexcept>
#include <string>

namespace densegcrf {

template <typename... Parts>
std::string Join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) throw std::invalid_argument(Join(parts...));
}

}  // namespace densegcrf

#endif  // DENSEGCRF_MESSAGES_HPP_
