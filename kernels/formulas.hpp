#pragma once

// The rest of the arithmetic that a Pointwise formula can name. It is written as
// in arithmetic.hpp, with up to three arguments. A struct's name is its kName in camel case.

#include "kernels/arithmetic.hpp"

namespace launcher::kernels {

#ifndef __CUDACC_RTC__
using std::cos;
using std::fabs;
using std::floor;
using std::pow;
using std::rint;
using std::sin;
#endif

struct Abs {
  static constexpr const char* kName = "abs";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T x) {
    if constexpr (Real<T>) {
      return fabs(x);
    } else {
      return x > 0 || !kSigned<T> ? x : Neg::apply(x);
    }
  }
};

struct Floor {
  static constexpr const char* kName = "floor";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T x) {
    if constexpr (Real<T>) {
      return floor(x);
    } else {
      return x;
    }
  }
};

struct Round {
  static constexpr const char* kName = "round";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T x) {
    if constexpr (Real<T>) {
      return rint(x);
    } else {
      return x;
    }
  }
};

struct Less {
  static constexpr const char* kName = "less";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return static_cast<T>(a < b);
  }
};

struct LessEqual {
  static constexpr const char* kName = "less_equal";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return static_cast<T>(a <= b);
  }
};

struct Equal {
  static constexpr const char* kName = "equal";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return static_cast<T>(a == b);
  }
};

struct NotEqual {
  static constexpr const char* kName = "not_equal";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return static_cast<T>(a != b);
  }
};

struct Where {
  static constexpr const char* kName = "where";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T condition, T a, T b) {
    return condition != 0 ? a : b;
  }
};

struct Rsqrt {
  static constexpr const char* kName = "rsqrt";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return 1 / sqrt(x);
  }
};

struct Sin {
  static constexpr const char* kName = "sin";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return sin(x);
  }
};

struct Cos {
  static constexpr const char* kName = "cos";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return cos(x);
  }
};

struct Erf {
  static constexpr const char* kName = "erf";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return erf(x);
  }
};

struct Pow {
  static constexpr const char* kName = "pow";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return pow(a, b);
  }
};

struct Silu {
  static constexpr const char* kName = "silu";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return x / (1 + exp(-x));
  }
};

struct GeluTanh {
  static constexpr const char* kName = "gelu_tanh";
  static constexpr double kScale = 0.79788456080286535588;  // The square root of 2 / pi.
  static constexpr double kCubic = 0.044715;
  template <Real T>
  static LAUNCHER_PORTABLE T gate(T x) {
    return tanh(static_cast<T>(kScale) * (x + static_cast<T>(kCubic) * (x * x * x)));
  }
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return x / 2 * (1 + gate(x));
  }
};

struct ThresholdBackward {
  static constexpr const char* kName = "threshold_backward";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T gradient, T x, T threshold) {
    return x <= threshold ? T{0} : gradient;
  }
};

struct SigmoidBackward {
  static constexpr const char* kName = "sigmoid_backward";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T gradient, T result) {
    return gradient * (1 - result) * result;
  }
};

struct TanhBackward {
  static constexpr const char* kName = "tanh_backward";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T gradient, T result) {
    return gradient * (1 - result * result);
  }
};

struct SiluBackward {
  static constexpr const char* kName = "silu_backward";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T gradient, T x) {
    const T gate = Sigmoid::apply(x);
    return gradient * gate * (1 + x * (1 - gate));
  }
};

struct GeluBackward {
  static constexpr const char* kName = "gelu_backward";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T gradient, T x) {
    const T below = (1 + erf(x * static_cast<T>(0.70710678118654752440))) / 2;
    const T density = exp(-x / 2 * x) * static_cast<T>(0.39894228040143267794);
    return gradient * (below + x * density);
  }
};

struct GeluTanhBackward {
  static constexpr const char* kName = "gelu_tanh_backward";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T gradient, T x) {
    const T gate = GeluTanh::gate(x);
    const T slope =
        static_cast<T>(GeluTanh::kScale) * (1 + static_cast<T>(3 * GeluTanh::kCubic) * (x * x));
    return gradient * ((1 + gate) / 2 + x / 2 * (1 - gate * gate) * slope);
  }
};

/// How many arguments of type T the operation takes; 0 if it is not defined for T.
template <typename Op, typename T>
inline constexpr int kArity = static_cast<int>(requires(T x) { Op::apply(x); }) +
                              2 * static_cast<int>(requires(T x) { Op::apply(x, x); }) +
                              3 * static_cast<int>(requires(T x) { Op::apply(x, x, x); });

template <typename... A, typename... B, typename... C>
List<A..., B..., C...> joined(List<A...>, List<B...>, List<C...>);

/// The operations of one argument that have a plain kernel.
using PlainUnaryOps = decltype(joined(UnaryOps{}, List<Abs, Rsqrt, Sin, Cos, Erf, Floor, Round>{},
                                      List<Silu, GeluTanh>{}));

/// Every operation that a formula can name, apart from `cast`.
using FormulaOps = decltype(joined(
    PlainUnaryOps{}, BinaryOps{},
    List<Less, LessEqual, Equal, NotEqual, Where, Pow, ThresholdBackward, SigmoidBackward,
         TanhBackward, SiluBackward, GeluBackward, GeluTanhBackward>{}));

}  // namespace launcher::kernels
