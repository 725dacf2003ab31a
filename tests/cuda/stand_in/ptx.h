// Reads PTX text into instructions. Whatever it does not know is an error, never skipped.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

using u64 = uint64_t;
using i64 = int64_t;
using std::string;

struct Failure {
  int code;
  string message;
};
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_PTX = 218,
       INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700, MISALIGNED_ADDRESS = 716,
       LAUNCH_FAILED = 719, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };

#define OPCODES(X) \
  X(mov) X(ld) X(st) X(atom) X(cvta) X(cvt) X(add) X(addc) X(sub) X(subc) X(mul) X(mad) X(fma) X(div) X(rem) X(neg) \
  X(abs) X(min) X(max) X(sqrt) X(rcp) X(copysign) X(and) X(or) X(xor) X(not) X(shl) X(shr) X(shf) X(bfe) X(bfi) \
  X(prmt) X(setp) X(selp) X(bra) X(ret) X(barrier) X(bar) X(shfl)
#define MODIFIERS(X) \
  X(param) X(global) X(shared) X(local) X(to) X(lo) X(hi) X(wide) X(cc) X(rn) X(rni) X(rzi) X(rmi) X(rpi) X(NaN) \
  X(l) X(r) X(wrap) X(clamp) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(equ) X(neu) X(ltu) X(leu) X(gtu) X(geu) X(num) \
  X(nan) X(exch) X(min) X(relaxed) X(sys) X(nc) X(uni) X(sync) X(warp) X(bfly) X(v2) X(v4)
#define AS_OPCODE(name) op_##name,
#define AS_MODIFIER(name) m_##name,
#define AS_TEXT(name) #name,
enum Opcode { OPCODES(AS_OPCODE) };
enum Modifier { MODIFIERS(AS_MODIFIER) };

struct Type {
  char kind = 0;  // b, s, u, f or p
  int bits = 0;
  int lanes = 1;
};

// Its value is a register's plus a constant. The register ZERO stays 0.
struct Operand {
  int reg = 0;
  u64 constant = 0;
};
enum { ZERO, THREAD_NUMBER, BLOCK_NUMBER, FIRST_REGISTER };

struct Instruction {
  Opcode opcode;
  u64 modifiers = 0;
  Type type, source;
  int guard = ZERO;
  bool runs_if = false;
  std::vector<Operand> operands;  // with those in braces listed singly
  int braced_at = -1;
  string label;
  int line = 0;
  bool has(Modifier modifier) const { return modifiers >> modifier & 1; }
};

struct Kernel {
  string name;
  std::vector<Instruction> code;
  int parameters = 0, registers = FIRST_REGISTER, most_threads = 1024, device = 0;
  u64 shared_bytes = 0, local_bytes = 0;
};

class Parser {
 public:
  // `place` puts a module's constant into device memory.
  Parser(const char *text, std::function<u64(const std::vector<uint8_t> &)> place) : at(text), place(place) { next(); }

  std::map<string, Kernel> module() {
    std::map<string, Kernel> kernels;
    while (!token.empty()) {
      if (accept(".version") || accept(".target") || accept(".address_size")) next();
      else if (accept(".global")) constant();
      else if (accept(".visible") && accept(".entry")) entry(kernels[token]);
      else fail("unexpected " + token);
    }
    return kernels;
  }

 private:
  const char *at;
  std::function<u64(const std::vector<uint8_t> &)> place;
  string token;
  int line = 1;
  std::map<string, u64> addresses;
  std::map<string, int> registers;

  [[noreturn]] void fail(string why) { throw Failure{INVALID_PTX, "line " + std::to_string(line) + ": " + why}; }

  string next() {
    string last = token;
    for (;; ++at) {
      if (at[0] == '/' && at[1] == '/') at += strcspn(at, "\n");
      line += *at == '\n';
      if (!isspace(*at)) break;
    }
    const char *start = at;
    while (*at && (isalnum(*at) || strchr("_$%.-", *at))) ++at;
    at += at == start && *at;
    token.assign(start, at);
    return last;
  }
  bool accept(const char *word) { return token == word && (next(), true); }
  void expect(const char *word) { accept(word) || (fail(string("expected ") + word + " before " + token), true); }
  void skip_past(const char *word) { while (!token.empty() && next() != word) {} }

  static u64 number(const string &text) {
    if (text.size() > 2 && text[0] == '0' && strchr("fdx", text[1])) return std::stoull(text.substr(2), nullptr, 16);
    return text[0] == '-' ? u64(std::stoll(text)) : std::stoull(text);
  }

  struct Declaration { string name; u64 alignment, bytes; };
  Declaration declaration() {
    expect(".align");
    u64 alignment = number(next()), bytes = number(next().substr(2)) / 8;
    string name = next();
    if (accept("[")) bytes *= number(next()), expect("]");
    return {name, alignment, bytes};
  }

  void constant() {
    Declaration declared = declaration();
    std::vector<uint8_t> content;
    expect("="), expect("{");
    do content.push_back(number(next())); while (accept(","));
    expect("}"), expect(";");
    content.resize(declared.bytes);
    addresses[declared.name] = place(content);
  }

  void reserve(u64 &top) {
    Declaration declared = declaration();
    addresses[declared.name] = top += -top % declared.alignment;
    top += declared.bytes;
    expect(";");
  }

  void entry(Kernel &kernel) {
    kernel.name = next();
    registers = {{"%tid.x", THREAD_NUMBER}, {"%ctaid.x", BLOCK_NUMBER}};
    for (expect("("); !accept(")");) {
      if (token.rfind(kernel.name + "_param_", 0) == 0) addresses[token] = 8 * kernel.parameters++;
      next();
    }
    if (accept(".maxntid")) kernel.most_threads = number(next());
    if (accept(".minnctapersm")) next();
    std::map<string, u64> labels;
    expect("{");
    for (int depth = 1; depth;) {
      if (accept("{")) ++depth;
      else if (accept("}")) --depth;
      else if (accept(".reg") || accept(".pragma")) skip_past(";");
      else if (accept(".shared")) reserve(kernel.shared_bytes);
      else if (accept(".local")) reserve(kernel.local_bytes);
      else if (token[0] == '$') labels[next()] = kernel.code.size(), expect(":");
      else kernel.code.push_back(instruction(kernel));
    }
    for (Instruction &each : kernel.code)
      if (each.opcode == op_bra) each.operands = {{ZERO, labels.at(each.label)}};
  }

  Operand operand(Kernel &kernel) {
    string word = next();
    if (isdigit(word[0]) || word[0] == '-') return {ZERO, number(word)};
    if (addresses.count(word)) return {ZERO, addresses[word]};
    if (!registers.count(word) && word.find('.') != string::npos) fail("unknown register " + word);
    if (!registers.count(word)) registers[word] = kernel.registers++;
    return {registers[word], 0};
  }

  template <size_t N> static int position(const char *const (&names)[N], const string &name) {
    for (size_t each = 0; each < N; ++each)
      if (name == names[each]) return each;
    return -1;
  }

  void spell_out(Instruction &result, const string &spelling) {
    static const char *const opcodes[] = {OPCODES(AS_TEXT)}, *const modifiers[] = {MODIFIERS(AS_TEXT)};
    size_t end = spelling.find('.');
    int opcode = position(opcodes, spelling.substr(0, end));
    if (opcode < 0) fail("unknown instruction " + spelling);
    result.opcode = Opcode(opcode);
    while (end != string::npos) {
      size_t start = end + 1;
      string part = spelling.substr(start, (end = spelling.find('.', start)) - start);
      Type &type = result.type.kind ? result.source : result.type;
      if (int modifier = position(modifiers, part); modifier >= 0) result.modifiers |= u64(1) << modifier;
      else if (part == "pred") type = {'p', 1};
      else if (part == "s16x2" || part == "u16x2") type = {part[0], 16, 2};
      else if (part == "f32" || part == "f64" || (strchr("bsu", part[0]) && isdigit(part[1])))
        type = {part[0], atoi(&part[1])};
      else fail("unknown modifier in " + spelling);
    }
  }

  Instruction instruction(Kernel &kernel) {
    Instruction result;
    result.line = line;
    if (accept("@")) result.runs_if = !accept("!"), result.guard = operand(kernel).reg;
    spell_out(result, next());
    if (result.opcode == op_bra) result.label = next();
    while (!accept(";")) {
      if (accept("{")) result.braced_at = result.operands.size();
      else if (accept("+")) result.operands.back().constant += number(next());
      else if (!accept(",") && !accept("}") && !accept("[") && !accept("]")) result.operands.push_back(operand(kernel));
    }
    return result;
  }
};
