#pragma once

// The arithmetic of every pointwise operation, for the host, nvcc and NVRTC alike. To add an
// operation, write its struct and name it in a list at the end: the rest is generated.
// An operation takes the types for which it has an apply(); half types arrive as float.

#ifndef __CUDACC_RTC__
#include <cmath>
#endif

#include "kernels/numbers.hpp"

namespace launcher::kernels {

#ifndef __CUDACC_RTC__
using std::erf;
using std::exp;
using std::log;
using std::sqrt;
using std::tanh;
#endif

/// The type in which T adds, subtracts and multiplies without undefined behaviour.
template <typename T>
LAUNCHER_PORTABLE auto wrapping(T x) {
  if constexpr (Integer<T>) {
    return static_cast<Wrapping>(x);
  } else {
    return x;
  }
}

struct Add {
  static constexpr const char* kName = "add";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) + wrapping(b));
  }
};

struct Sub {
  static constexpr const char* kName = "sub";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) - wrapping(b));
  }
};

struct Mul {
  static constexpr const char* kName = "mul";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) * wrapping(b));
  }
};

struct Neg {
  static constexpr const char* kName = "neg";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return static_cast<T>(-wrapping(x));
  }
};

struct Div {
  static constexpr const char* kName = "div";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    if constexpr (Integer<T>) {
      if (b == 0) return 0;  // Only so as not to trap: the `div` task fails its job.
      if (kSigned<T> && b == static_cast<T>(-1)) return Neg::apply(a);
    }
    return static_cast<T>(a / b);
  }
};

struct Maximum {
  static constexpr const char* kName = "maximum";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return a > b || is_nan(a) ? a : b;
  }
};

struct Minimum {
  static constexpr const char* kName = "minimum";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T a, T b) {
    return a < b || is_nan(a) ? a : b;
  }
};

struct Relu {
  static constexpr const char* kName = "relu";
  template <typename T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return Maximum::apply(x, T{0});
  }
};

struct Sigmoid {
  static constexpr const char* kName = "sigmoid";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return 1 / (1 + exp(-x));
  }
};

struct Tanh {
  static constexpr const char* kName = "tanh";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return tanh(x);
  }
};

struct Gelu {
  static constexpr const char* kName = "gelu";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return x / 2 * (1 + erf(x * static_cast<T>(0.70710678118654752440)));
  }
};

struct Exp {
  static constexpr const char* kName = "exp";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return exp(x);
  }
};

struct Log {
  static constexpr const char* kName = "log";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return log(x);
  }
};

struct Sqrt {
  static constexpr const char* kName = "sqrt";
  template <Real T>
  static LAUNCHER_PORTABLE T apply(T x) {
    return sqrt(x);
  }
};

/// Whether the unary operation `Op` is defined for elements of type T.
template <typename Op, typename T>
concept Takes = requires(Compute<T> x) { Op::apply(x); };

template <typename... Items>
struct List {};

using UnaryOps = List<Relu, Sigmoid, Tanh, Gelu, Exp, Log, Sqrt, Neg>;
/// These are defined for every type.
using BinaryOps = List<Add, Sub, Mul, Div, Maximum, Minimum>;

}  // namespace launcher::kernels
