#pragma once

// The fields of a trace, and of the trials beside it, for every format that holds them. Saved
// evidence goes by their positions, so a change to a list needs a new version of that file.

#include <string_view>
#include <tuple>
#include <type_traits>

#include "launcher/launcher.hpp"

namespace launcher::trace {

/// When a format that goes by names gives a field. Chrome's shows some as a slice's own place.
enum class Named : std::uint8_t { kNever, kIfSet, kAlways };

template <typename Record, typename Member>
struct Field {
  std::string_view name;
  Member Record::* member;
  Named named;
};

template <typename Record, typename Member>
constexpr Field<Record, Member> field(std::string_view name, Member Record::* member,
                                      Named named = Named::kNever) {
  return {name, member, named};
}

constexpr auto schema(std::type_identity<Interval> /*of*/) {
  return std::tuple(field("begin_us", &Interval::begin_us), field("end_us", &Interval::end_us));
}

constexpr auto schema(std::type_identity<TimedTask> /*of*/) {
  using T = TimedTask;
  return std::tuple(field("id", &T::id),                                        //
                    field("op", &T::op, Named::kAlways),                        //
                    field("fused", &T::fused, Named::kIfSet),                   //
                    field("activity", &T::activity),                            //
                    field("pageable", &T::pageable, Named::kIfSet),             //
                    field("read_bytes", &T::read_bytes, Named::kAlways),        //
                    field("written_bytes", &T::written_bytes, Named::kAlways),  //
                    field("ran", &T::ran),                                      //
                    field("worker", &T::worker, Named::kAlways),                //
                    field("stream", &T::stream),                                //
                    field("launch", &T::launch),                                //
                    field("run", &T::run),                                      //
                    field("depends_on", &T::depends_on),                        //
                    field("waits_for", &T::waits_for));
}

constexpr auto schema(std::type_identity<Timeline> /*of*/) {
  using T = Timeline;
  return std::tuple(field("name", &T::name, Named::kAlways),                  //
                    field("device_name", &T::device),                         //
                    field("device", &T::device_description, Named::kAlways),  //
                    field("mode", &T::mode, Named::kAlways),                  //
                    field("elapsed_us", &T::elapsed_us, Named::kAlways),      //
                    field("tasks", &T::tasks));
}

constexpr auto schema(std::type_identity<Trial> /*of*/) {
  using T = Trial;
  return std::tuple(field("mode", &T::mode, Named::kAlways),                //
                    field("description", &T::description, Named::kAlways),  //
                    field("fused", &T::fused, Named::kAlways),              //
                    field("runs", &T::runs, Named::kAlways),                //
                    field("elapsed_us", &T::elapsed_us, Named::kAlways),    //
                    field("chosen", &T::chosen, Named::kAlways));
}

template <typename Record>
concept HasSchema = requires { schema(std::type_identity<std::remove_const_t<Record>>()); };

/// References to all of its members, in order.
template <HasSchema Record>
auto members_of(Record& record) {
  return std::apply([&](const auto&... each) { return std::tie(record.*each.member...); },
                    schema(std::type_identity<std::remove_const_t<Record>>()));
}

/// Calls `visit(name, value)` for each field that a format with names gives.
template <HasSchema Record, typename Visit>
void for_each_named(const Record& record, const Visit& visit) {
  const auto offer = [&]<typename Member>(const Field<Record, Member>& each) {
    const Member& value = record.*each.member;
    if constexpr (std::is_arithmetic_v<Member> || std::is_same_v<Member, Mode> ||
                  std::is_same_v<Member, std::string> ||
                  std::is_same_v<Member, std::vector<std::string>>) {
      if (each.named == Named::kAlways || (each.named == Named::kIfSet && value != Member())) {
        visit(each.name, value);
      }
    }
  };
  std::apply([&](const auto&... each) { (offer(each), ...); },
             schema(std::type_identity<Record>()));
}

}  // namespace launcher::trace
