// A whole target: it accepts single matrix products in float32, and knows no other form.
#pragma once

#include <atomic>

#include "runtime/workspace.h"

namespace firesteel {

class TinyTarget : public Target {
 public:
  [[nodiscard]] c10::ArrayRef<c10::ScalarType> dtypes_for(const OpRow& row) const override {
    static constexpr std::array kDtypes = {c10::kFloat};
    return {kDtypes.data(), row.product != nullptr ? kDtypes.size() : 0};
  }

  [[nodiscard]] bool accepts(const Graph& /*graph*/, const Node& /*node*/,
                             const Form& form) const override {
    const auto& product = std::get<ProductForm>(form);
    return product.batch.empty() && product.epilogue.assignments.empty();
  }

  [[nodiscard]] std::unique_ptr<const Kernel> build(const Graph& /*graph*/,
                                                    Work work) const override {
    return std::make_unique<Product>(std::get<ProductForm>(std::move(work)));
  }

  static inline std::atomic<int> runs = 0;

 private:
  struct Product : Kernel {
    explicit Product(ProductForm form) : form(std::move(form)) {}

    void run(Workspace& workspace) const override {
      auto* out = static_cast<float*>(workspace.write(form.out.value));
      const auto at = [&](const MatrixView& view, int64_t row, int64_t column) {
        const auto* data = static_cast<const float*>(workspace.read(view.value));
        return data[row * view.row_stride + column * view.column_stride];
      };
      for (int64_t i = 0; i < form.m; ++i) {
        for (int64_t j = 0; j < form.n; ++j) {
          float sum = 0;
          for (int64_t k = 0; k < form.k; ++k) sum += at(form.left, i, k) * at(form.right, k, j);
          out[i * form.out.row_stride + j * form.out.column_stride] = sum;
        }
      }
      ++runs;
    }
    [[nodiscard]] std::string describe() const override { return "by three loops"; }

    ProductForm form;
  };
};

}  // namespace firesteel
