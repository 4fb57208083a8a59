#include "cuda/body.h"

#include <bit>
#include <map>

#include "cuda/tuning.h"

namespace firesteel::cuda {
namespace {

using Instruction = Loop::Instruction;
using Kind = Instruction::Kind;
using Sum = Schedule::Sum;

// In the text, `c0` counts packs along the innermost dimension, `c1` and so on are the other
// coordinates, `vN` is the result of instruction N and `sN` the running sum for output N. A thread
// that has no work reads at position 0, with `live` false, because it has to reach the barriers.
class Writer {
 public:
  Writer(const Loop& loop, const Schedule& schedule) : loop_(loop), schedule_(schedule) {}

  Body run() && {
    line("using Index = ", schedule_.has_wide_offsets ? "Long" : "unsigned", ";");
    line("constexpr int W = ", schedule_.width, ";");
    line("const Index packs = ", index(schedule_.packs), ";");
    for_each_sum(Sum::Kind::Down,
                 [&](size_t i) { line(pack_of(loop_.precision), " s", i, " = {};"); });
    loop_.has_teams ? write_teams() : write_columns();
    return std::move(body_);
  }

 private:
  static void append(std::string& text, std::string_view part) { text += part; }
  static void append(std::string& text, std::integral auto number) {
    text += std::to_string(number);
  }
  template <typename... Parts>
  static std::string join(const Parts&... parts) {
    std::string text;
    (append(text, parts), ...);
    return text;
  }
  template <typename... Parts>
  void line(const Parts&... parts) {
    body_.text += join("  ", parts..., "\n");
  }

  // Parameters.

  std::string word(Word value) {
    body_.words.push_back(value);
    return join("a[", body_.words.size() - 1, "]");
  }
  std::string index(int64_t value) { return join("(Index)", word(value), ".integer"); }
  std::string blank(Blank::Kind kind, ValueId value, int64_t bytes = 0) {
    body_.blanks.push_back({kind, body_.words.size(), value, bytes});
    return word(0);
  }
  std::string pointer(const Loop::Access& access, Blank::Kind kind, int64_t alignment) {
    std::string& known = pointers_[access.value];
    if (known.empty()) known = blank(kind, access.value);
    Blank& own = *std::ranges::find(body_.blanks, access.value, &Blank::value);
    own = {std::max(own.kind, kind), own.word, own.value, std::max(own.bytes, alignment)};
    return join("memory<", type_name(access.dtype), ">(", known, ")");
  }
  std::string constant(c10::ScalarType dtype, double value) {
    if (dtype == c10::kFloat)
      return word(std::bit_cast<uint32_t>(static_cast<float>(value))) + ".single";
    return join("Cast<", type_name(dtype), ">(", word(std::bit_cast<Word>(value)), ".real)");
  }
  std::string number(c10::ScalarType dtype, ValueId value) {
    if (dtype == c10::kFloat) return blank(Blank::Kind::Single, value) + ".single";
    return join("Cast<", type_name(dtype), ">(", blank(Blank::Kind::Double, value), ".real)");
  }

  // Positions.

  void write_coordinates(const char* position, size_t first, size_t end) {
    for (size_t dim = first; dim + 1 < end; ++dim) {
      const int64_t size = loop_.sizes[dim] / (dim == 0 ? schedule_.width : 1);
      line("const Index c", dim, " = split(", position, ", ",
           word(schedule_.has_wide_offsets ? size : narrow_divisor(size)), ");");
    }
    if (first < end) line("const Index c", end - 1, " = ", position, ";");
  }

  // Of element k of the thread's pack.
  const std::string& offset(const c10::DimVector& strides) {
    std::string& text = offsets_[{strides.begin(), strides.end()}];
    if (!text.empty()) return text;
    if (strides[0] != 0)
      text = strides[0] == 1 ? "c0 * W + k" : "(c0 * W + k) * " + index(strides[0]);
    for (size_t dim = 1; dim < strides.size(); ++dim) {
      if (strides[dim] != 0)
        text += join(text.empty() ? "c" : " + c", dim, " * ", index(strides[dim]));
    }
    if (text.empty()) text = "0";
    return text;
  }

  // Values.

  static std::string pack_of(c10::ScalarType dtype) {
    return join("Pack<", type_name(dtype), ", W>");
  }
  [[nodiscard]] std::string element(int32_t value) const {
    return join("v", value, loop_.instructions[value].is_uniform ? "" : ".at[k]");
  }

  std::string memory_of(const Instruction& load) {
    const Loop::Access& input = loop_.inputs[load.source];
    const std::string base = pointer(input, Blank::Kind::Read, schedule_.alignment_of(input));
    std::string position = offset(input.strides);
    if (load.kind == Kind::Take) {
      const std::string bound = word(input.bound);
      position += join(" + (Index)checked(", element(load.operands[0]), ", ", bound, ") * ",
                       index(input.step));
    }
    return join(base, "[", position, "]");
  }

  // A pass that comes back to an instruction uses the same words.
  const std::string& expression(int32_t value) {
    const Instruction& each = loop_.instructions[value];
    std::string& text = expressions_[value];
    if (!text.empty()) return text;
    if (each.kind == Kind::Constant) return text = constant(each.dtype, each.constant);
    if (each.kind == Kind::Number) return text = number(each.dtype, each.source);
    if (each.kind != Kind::Call) return text = memory_of(each);
    text = join(info(each.primitive).name, "<", type_name(each.dtype), ">(");
    for (size_t i = 0; i < each.operands.size(); ++i)
      text += (i == 0 ? "" : ", ") + element(each.operands[i]);
    return text += ')';
  }

  void write_value(int32_t value) {
    const Instruction& each = loop_.instructions[value];
    if (each.reduces()) {
      open_reduction(value);
      add_to_reduction(value);
      return close_reduction(value);
    }
    const std::string pack = pack_of(each.dtype);
    if (each.is_uniform)
      return line("const ", type_name(each.dtype), " v", value, " = ", expression(value), ";");
    const bool is_adjacent =
        each.kind != Kind::Call && loop_.inputs[each.source].strides[0] == 1 &&
        (each.kind == Kind::Load || loop_.instructions[each.operands[0]].is_uniform);
    if (is_adjacent)
      return line("const ", pack, " v", value, " = *(const ", pack, "*)&", expression(value), ";");
    line(pack, " v", value, "; EACH ", element(value), " = ", expression(value), ";");
  }

  [[nodiscard]] const char* is_max(int32_t value) const {
    return loop_.instructions[value].kind == Kind::Max ? "<true>" : "<false>";
  }
  void open_reduction(int32_t value) {
    line(type_name(loop_.precision), " v", value,
         loop_.instructions[value].kind == Kind::Max ? " = MINUS_INFINITY;" : " = 0;");
  }
  void add_to_reduction(int32_t value) {
    line("if (live) EACH v", value, " = combined", is_max(value), "(v", value, ", ",
         element(loop_.instructions[value].operands[0]), ");");
  }
  void close_reduction(int32_t value) {
    line("v", value, " = across_team", is_max(value), "(v", value, ");");
  }

  // Results.

  void for_each_sum(Sum::Kind kind, c10::function_ref<void(size_t)> visit) const {
    for (size_t i = 0; i < loop_.outputs.size(); ++i) {
      if (loop_.outputs[i].sum_factor && schedule_.sums[i].kind == kind) visit(i);
    }
  }

  // An assignment, in terms of k.
  std::string store_of_sum(size_t i, const std::string& total, const char* block) {
    const Loop::Output& output = loop_.outputs[i];
    const Sum& sum = schedule_.sums[i];
    std::string position = offset(sum.strides);
    if (sum.shares.empty()) {
      const std::string result = pointer(output, Blank::Kind::Written,
                                         static_cast<int64_t>(c10::elementSize(output.dtype)));
      return join(result, "[", position, "] = Cast<", type_name(output.dtype), ">(", total, " * ",
                  constant(loop_.precision, output.sum_factor.value_or(1)), ");");
    }
    if (block != nullptr) position += join(" + ", block, " * ", index(sum.block_stride));
    return join("memory<", type_name(loop_.precision), ">(",
                blank(Blank::Kind::Shares, kNoValue, sum.byte_offset), ")[", position,
                "] = ", total, ";");
  }

  [[nodiscard]] bool is_per_row(const Loop::Output& output) const {
    return loop_.needs_rows && !output.sum_factor && output.strides[0] == 0;
  }

  void write_output(size_t i) {
    const Loop::Output& output = loop_.outputs[i];
    const std::string value = element(output.instruction);
    if (output.sum_factor) {
      const Sum::Kind kind = schedule_.sums[i].kind;
      if (kind == Sum::Kind::Terms) return line("if (live) EACH ", store_of_sum(i, value, nullptr));
      return line("if (live) EACH s", i, kind == Sum::Kind::Down ? ".at[k]" : "", " += ", value,
                  ";");
    }
    std::string place = pointer(output, Blank::Kind::Written, schedule_.alignment_of(output));
    place += join("[", offset(output.strides), "]");
    if (is_per_row(output))
      return line("if (has_row && threadIdx.x == 0) ", place, " = ", value, ";");
    if (output.strides[0] != 1) return line("if (live) EACH ", place, " = ", value, ";");
    const std::string pack = pack_of(output.dtype);
    line("if (live) { ", pack, " out; EACH out.at[k] = ", value, "; *(", pack, "*)&", place,
         " = out; }");
  }

  // Each instruction in turn, and each output as soon as it is known. What a group writes in place
  // it has loaded before, so nothing is lost.
  void write_all(const std::vector<bool>& wanted) {
    std::vector<bool> done(wanted.size());
    const bool loads_early = std::ssize(loop_.inputs) <= kMostEarlyLoads;
    for (int32_t value = 0; value < std::ssize(wanted) && loads_early; ++value) {
      done[value] = wanted[value] && loop_.instructions[value].kind == Kind::Load;
      if (done[value]) write_value(value);
    }
    for (int32_t value = 0; value < std::ssize(wanted); ++value) {
      if (wanted[value] && !done[value]) write_value(value);
      for (size_t i = 0; i < loop_.outputs.size(); ++i) {
        if (loop_.outputs[i].instruction == value &&
            !(schedule_.rereads_rows && is_per_row(loop_.outputs[i])))
          write_output(i);
      }
    }
  }
  void write_all() { write_all(std::vector(loop_.instructions.size(), true)); }

  void write_sums_down(const char* has_column, const char* block) {
    for_each_sum(Sum::Kind::Down, [&](size_t i) {
      line("down_block(s", i, ");");
      line("if (", has_column, " && threadIdx.y == 0) EACH ",
           store_of_sum(i, join("s", i, ".at[k]"), block));
    });
  }

  // The two arrangements.

  void write_columns() {
    const size_t rank = loop_.sizes.size();
    const bool has_sums =
        std::ranges::any_of(loop_.outputs, [](const auto& o) { return o.sum_factor.has_value(); });
    line("constexpr int k = 0;");
    line("Index position = (Index)block * blockDim.x + threadIdx.x;");
    line("const bool live = position < packs;");
    if (!has_sums) line("if (!live) return;");
    write_coordinates("position", 0, loop_.column_dims);
    if (!has_sums) return write_all();
    line("const Index rows = live ? ", index(schedule_.rows), " : 0;");
    line(
        "for (Index row = blockIdx.y * blockDim.y + threadIdx.y; row < rows; row += gridDim.y * "
        "blockDim.y) {");
    line("Index outer = row;");
    write_coordinates("outer", loop_.column_dims, rank);
    write_all();
    line("}");
    write_sums_down("live", "blockIdx.y");
  }

  void write_teams() {
    line("constexpr int k = 0;");
    if (!schedule_.rereads_rows) line("const Index c0 = threadIdx.x < packs ? threadIdx.x : 0;");
    line("const Index rows = ", index(schedule_.rows), ";");
    line(
        "for (Index first = (Index)block * blockDim.y; first < rows; first += (Index)gridDim.x * "
        "blockDim.y) {");
    line("const bool has_row = first + threadIdx.y < rows;");
    line("const bool live = has_row && threadIdx.x < packs;");
    line("Index outer = has_row ? first + threadIdx.y : 0;");
    write_coordinates("outer", 1, loop_.sizes.size());
    for_each_sum(Sum::Kind::Along,
                 [&](size_t i) { line(type_name(loop_.precision), " s", i, " = 0;"); });
    schedule_.rereads_rows ? write_passes() : write_all();
    for_each_sum(Sum::Kind::Along, [&](size_t i) {
      line("s", i, " = across_team<false>(s", i, ");");
      line("if (has_row && threadIdx.x == 0) ", store_of_sum(i, join("s", i), "blockIdx.y"));
    });
    line("}");
    write_sums_down("threadIdx.x < packs", "block");
  }

  // The instructions that vary along a row, and that the given ones need.
  [[nodiscard]] std::vector<bool> varying_needs(const std::vector<int32_t>& values) const {
    std::vector<bool> needed(loop_.instructions.size());
    for (const int32_t value : values) needed[value] = true;
    for (size_t value = needed.size(); value-- > 0;) {
      needed[value] = needed[value] && !loop_.instructions[value].is_uniform;
      if (!needed[value]) continue;
      for (const int32_t operand : loop_.instructions[value].operands) needed[operand] = true;
    }
    return needed;
  }

  // A pass over the row for the reductions of each stage, and then one for the outputs.
  void write_passes() {
    constexpr const char* kPass =
        "for (Index c0 = blockIdx.y * blockDim.x + threadIdx.x; c0 < packs; c0 += gridDim.y * "
        "blockDim.x) {";
    const auto count = static_cast<int32_t>(loop_.instructions.size());
    for (int stage = 0;; ++stage) {
      std::vector<int32_t> reductions, terms;
      for (int32_t value = 0; value < count; ++value) {
        const Instruction& each = loop_.instructions[value];
        if (each.is_uniform && !each.reduces() && each.stage == stage) write_value(value);
        if (!each.reduces() || each.stage != stage + 1) continue;
        reductions.push_back(value);
        terms.push_back(each.operands[0]);
      }
      if (reductions.empty()) break;
      for (const int32_t value : reductions) open_reduction(value);
      line("_Pragma(\"unroll 2\") ", kPass);
      const std::vector<bool> needed = varying_needs(terms);
      for (int32_t value = 0; value < count; ++value) {
        if (needed[value]) write_value(value);
      }
      for (const int32_t value : reductions) add_to_reduction(value);
      line("}");
      for (const int32_t value : reductions) close_reduction(value);
    }
    std::vector<int32_t> results;
    for (size_t i = 0; i < loop_.outputs.size(); ++i) {
      results.push_back(loop_.outputs[i].instruction);
      if (is_per_row(loop_.outputs[i])) write_output(i);
    }
    line(kPass);
    write_all(varying_needs(results));
    line("}");
  }

  const Loop& loop_;
  const Schedule& schedule_;
  Body body_;
  std::map<ValueId, std::string> pointers_;
  std::map<std::vector<int64_t>, std::string> offsets_;
  std::vector<std::string> expressions_ = std::vector<std::string>(loop_.instructions.size());
};

}  // namespace

Body write_body(const Loop& loop, const Schedule& schedule) { return Writer(loop, schedule).run(); }

}  // namespace firesteel::cuda
