#pragma once

#include <map>
#include <optional>

#include "cpython/tracing.hpp"
#include "proof/census.hpp"
#include "proof/reach.hpp"
#include "proof/read_numbers.hpp"
#include "torch/calls/take.hpp"

namespace launcher::python {

/// Follows one call of a function, instruction by instruction, and guards all that it reads. At the
/// first thing that it cannot vouch for, it refuses the take, and from then on only counts the
/// operators of the calls within. It needs the GIL.
class Follower final : Tracer {
 public:
  /// `watch` is a Watch. `roots` are the function, and the arguments that are known by identity.
  /// The others are as for Reach and Mutables.
  Follower(nb::handle policy, nb::object watch, nb::handle tensors, nb::handle roots,
           nb::handle opened, nb::handle mutables);

  /// The one that is following this thread, unless it has refused.
  static Follower* current() noexcept;

  /// Calls `work`, in a session that records into take().
  void follow(c10::function_ref<void()> work);

  /// Calls `work`, which is no part of the call.
  void look_away(c10::function_ref<void()> work);

  [[nodiscard]] const Mutables& mutables() const noexcept { return mutables_; }
  /// Each is a float, and a tensor that holds its value.
  [[nodiscard]] nb::list read_numbers() const;
  [[nodiscard]] pytorch::Take& take() noexcept { return take_; }
  [[nodiscard]] nb::list old_ids() const { return reach_.ids(); }
  [[nodiscard]] bool is_old(PyObject* object) const { return reach_.is_old(object); }
  /// The origins that the take's steps name. Each is a module or None, a code or None, and a line.
  [[nodiscard]] nb::list origins() const;
  /// The one at which the take was refused, or 0.
  [[nodiscard]] std::int32_t refused_at() const noexcept { return refused_at_; }

  /// The functions that give the take's late numbers.
  nb::list preludes;
  /// As Census::close() gives them.
  nb::list inner_calls;

 private:
  /// The values are those of launcher/torch/proof/policy.py.
  enum class Role : std::uint8_t {
    kUsers,
    kOurs,
    kTrusted,
    kModuleCall,
    kModuleGetattr,
    kMaker,
    kAnnotations,
    kDispatch,
    kKernel,
    kBackward,
    kPassesOn,
    kUnwraps,
  };
  struct Known {
    std::shared_ptr<const Code> code;
    Role role;
    /// Those of its first frame.
    PyObject* globals = nullptr;
    PyObject* builtins = nullptr;
  };
  /// The innermost module that is being called, and the innermost instruction outside PyTorch.
  struct Place {
    PyObject* module = nullptr;
    PyCodeObject* code = nullptr;
    int offset = 0;
    auto operator<=>(const Place&) const = default;
  };
  struct Frame {
    const Known* known = nullptr;
    Place place;
    /// What the instruction under way was, if its result matters.
    Action::Kind awaited = Action::Kind::kNothing;
    nb::object question;
    /// Set if the question has missed a cache: how many operators had been called by then.
    std::optional<std::size_t> calls_before_miss;
    bool has_stepped = false;
    /// What it is calling gives its result to this frame, and to no native code.
    bool calls_python = false;
    /// Set if trusted code has called it: how deep that was.
    int trusted_depth = 0;
    /// The last instruction that was found to load the same each time.
    std::optional<std::size_t> settled_at;
  };

  Reply on_event(Event event, RunningFrame* frame, PyObject* argument) noexcept override;
  void on_entry(RunningFrame* frame);
  void on_trusted_event(RunningFrame* frame, Event event, PyObject* argument);
  Reply on_followed_event(RunningFrame* frame, Event event, PyObject* argument);
  const Known& know(RunningFrame* frame);
  bool is_settled(Frame& current, RunningFrame* frame, const Action& action);
  void require_numbers_unseen(const Frame& current, const Look& look, const Action& action);
  Reply on_instruction(RunningFrame* frame);
  void on_result(Frame& current, PyObject* result);
  void use_global(RunningFrame* frame, const Action& action);
  void act(Frame& current, RunningFrame* frame, const Action& action);
  std::int32_t number_of(const Place& place);
  void stop_following();
  void stop();

  nb::object policy_;
  nb::object watch_object_;
  Watch& watch_;
  pytorch::Take take_;
  Mutables mutables_;
  Reach reach_;
  ReadNumbers read_numbers_;
  Census census_;
  std::unordered_map<PyCodeObject*, Known> codes_;
  std::vector<Frame> frames_{1};
  /// How many frames deep the call is in code that is not followed.
  int trusted_depth_ = 0;
  /// Why that is.
  Role trusted_role_ = Role::kTrusted;
  /// Those of the functions that trusted code has made.
  std::vector<nb::object> new_globals_;
  bool is_following_ = false;
  bool is_tracing_ = false;
  bool is_looking_away_ = false;
  bool collects_ = false;
  std::map<Place, std::int32_t> numbers_{{{}, 0}};
  /// Where it last wrote old state, by the name written.
  std::map<std::string, Place> writes_;
  std::int32_t refused_at_ = 0;
};

}  // namespace launcher::python
