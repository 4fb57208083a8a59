#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

namespace firesteel {

// A sparse tensor has several.
template <typename Visit>
void for_each_storage(const at::Tensor& tensor, Visit visit) {
  if (tensor.has_storage()) {
    visit(tensor.storage());
  } else if (tensor.is_sparse()) {
    const auto* parts = static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
    for (const at::Tensor& part : {parts->indices(), parts->values()}) visit(part.storage());
  } else if (const auto* parts =
                 dynamic_cast<at::SparseCsrTensorImpl*>(tensor.unsafeGetTensorImpl())) {
    for (const at::Tensor& part :
         {parts->compressed_indices(), parts->plain_indices(), parts->values()})
      visit(part.storage());
  }
}

}  // namespace firesteel
