#pragma once

#include <map>
#include <span>

#include "tune/variant_search.hpp"

namespace launcher::tune {

/// A bit for each pass in the list. A form of a graph goes by the passes that changed it.
using PassSet = std::uint32_t;
inline constexpr PassSet kAsWritten = 0;
inline constexpr PassSet kEveryPass = ~PassSet{0};

/// All that a tuner has found out.
struct Findings {
  std::map<PassSet, Times> times_us;
  /// The fastest form, if that is decided.
  std::optional<PassSet> kept;

  bool operator==(const Findings&) const = default;
};

/// `auto`: chooses the form and the variant of each run of a graph, from the times of its earlier
/// runs. It knows no pass, and builds and runs nothing. Not thread-safe.
///
/// The search is greedy. It finds the best variant for the graph as written. In that variant alone
/// it tries the form with every pass, and then that form without each pass in turn, going on from
/// whichever is faster. Only the winner gets every variant, so a pass adds at most kMostRuns runs.
class Tuner {
 public:
  struct Choice {
    PassSet form = kAsWritten;
    Variant variant = Variant::kThreads;
    Purpose purpose = Purpose::kSettled;
    /// Neither the form nor the variant will change.
    bool settled = false;
    /// Passes whose result it waits for: see add_form().
    std::optional<PassSet> wanted;
    bool is_after_recall = false;
    /// The form's variant is settled, and take_news() would say yes.
    bool has_news = false;
  };

  explicit Tuner(VariantSet ruled_out);

  /// The passes `asked` have been run, and gave `form`.
  void add_form(PassSet asked, PassSet form, VariantSet ruled_out);
  /// Nothing if those passes have not been run.
  [[nodiscard]] std::optional<PassSet> form_for(PassSet asked) const;
  void rule_out(PassSet form, VariantSet variants) { searches_[form].rule_out(variants); }

  /// Asking again changes nothing. Until the form that it needs is added, it is the best so far.
  Choice next(Fusion fusion, bool can_replay);
  void report(const Choice& choice, double elapsed_us);
  /// For a run that was cancelled after that long. A trial that was behind by then has lost, or a
  /// timeout that only it meets would have it tried for ever.
  void report_unfinished(const Choice& choice, double elapsed_us);
  /// A form could not be built, or a run of one failed before it was settled on. The graph as
  /// written is kept.
  void give_up_forms();
  /// `names` are those of the passes, for a form that leaves some out.
  [[nodiscard]] std::vector<Trial> trials(std::span<const std::string_view> names = {}) const;

  /// Whether findings() has more to store than when this last said so.
  bool take_news() noexcept;
  [[nodiscard]] Findings findings() const;
  /// Starts from another process's findings, unless it has settled something itself. They are
  /// dropped if its own runs or forms do not match them. Returns whether it took them.
  bool recall(Findings findings);

 private:
  Choice within(PassSet form, bool can_replay);
  Choice search_forms(bool can_replay);
  void forget();

  std::map<PassSet, VariantSearch> searches_;  // By form.
  std::map<PassSet, PassSet> forms_;           // By the passes asked for.
  std::optional<PassSet> kept_;
  int doubts_left_ = 2;  // Where times never hold still, the search must still end.
  bool has_doubted_ = false;
  bool has_given_up_ = false;
  bool has_settled_ = false;
  bool has_recalled_ = false;
  bool has_news_ = false;
};

}  // namespace launcher::tune
