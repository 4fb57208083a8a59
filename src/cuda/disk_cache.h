// Compiled kernels, a file each. Any number of processes may share the folder. Whatever goes wrong
// with it only costs a compilation.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace firesteel::cuda {

class DiskCache {
 public:
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;
  void keep(const std::string& key, const std::string& binary) const;

 private:
  [[nodiscard]] std::filesystem::path file_of(const std::string& key) const;

  std::filesystem::path folder_;
};

}  // namespace firesteel::cuda
