// Stands in for NVRTC, under its own declarations. It gives the same text to the host's compiler,
// and the binary names a shared library. Those are kept between runs of the tests.
#include <nvrtc.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

struct _nvrtcProgram {
  std::string source, binary, log;
};

namespace {

std::string command, libraries, folder;
std::atomic<bool> is_held = false;
std::atomic<int> compilations = 0;

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

constexpr const char* kEntry = R"(
extern "C" const unsigned long stand_in_parameter_bytes = sizeof(Parameters);
extern "C" void stand_in_enter(const void* p) { firesteel_kernel(*(const Parameters*)p); }
)";

}  // namespace

extern "C" {

void stand_in_compile_with(const char* compiler, const char* after, const char* cache) {
  libraries = after;
  command = compiler;
  folder = cache;
}
void stand_in_hold_compiler(bool holds) { is_held = holds; }
int stand_in_compilations() { return compilations; }

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = static_cast<int>(std::hash<std::string>()(command) % 1000000);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                               const char* const*, const char* const*) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
  while (is_held) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  ++compilations;
  const std::string name =
      folder + "/" +
      std::to_string(std::hash<std::string>()(command + libraries + program->source));
  if (!std::filesystem::exists(name + ".so")) {
    const std::string draft = name + "-" + std::to_string(gettid());
    std::ofstream(draft + ".cpp") << program->source << kEntry;
    const std::string line = command + " '" + draft + ".cpp' " + libraries + " -o '" + draft +
                             ".so' 2>'" + draft + ".log'";
    const bool failed = std::system(line.c_str()) != 0;
    program->log = contents_of(draft + ".log");
    for (const char* ending : {".cpp", ".log"}) std::filesystem::remove(draft + ending);
    if (failed) return NVRTC_ERROR_COMPILATION;
    std::filesystem::rename(draft + ".so", name + ".so");
  }
  program->binary = name + ".so" + '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  *size = program->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  std::memcpy(log, program->log.c_str(), program->log.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->binary.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* binary) {
  std::memcpy(binary, program->binary.data(), program->binary.size());
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}
}
