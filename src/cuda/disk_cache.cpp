// A file is a digest of the key and the binary, and then the binary. It appears by a rename.
#include "cuda/disk_cache.h"

#include <c10/util/hash.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace firesteel::cuda {
namespace {

std::string digest_of(const std::string& text) { return c10::sha1(text).str(); }

}  // namespace

std::filesystem::path DiskCache::file_of(const std::string& key) const {
  return folder_ / (digest_of(key) + ".kernel");
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  std::ifstream file(file_of(key), std::ios::binary);
  std::string digest;
  std::getline(file, digest);
  std::ostringstream rest;
  rest << file.rdbuf();
  std::string binary = std::move(rest).str();
  return digest == digest_of(key + binary) ? std::optional(std::move(binary)) : std::nullopt;
}

void DiskCache::keep(const std::string& key, const std::string& binary) const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  std::string draft = folder_ / "draft-XXXXXX";
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) return;
  close(descriptor);
  std::ofstream file(draft, std::ios::binary);
  file << digest_of(key + binary) << '\n' << binary;
  file.close();
  if (file) std::filesystem::rename(draft, file_of(key), ignored);
  std::filesystem::remove(draft, ignored);
}

}  // namespace firesteel::cuda
