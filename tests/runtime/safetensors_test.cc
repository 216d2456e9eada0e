#include "runtime/safetensors.h"

#include "tests/support/testing.h"

namespace sherd::test {
namespace {

std::string file_with(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

TEST_CASE("safetensors are written in pieces and read in ranges") {
  const Rank rank;
  const TempFolder folder;
  const Array matrix = Array::random({3, 5}, 1);
  SafetensorsWriter writer(folder / "a", {{"z", bf16, {3, 5}}, {"empty", fp32, {0}}, {"a \"b\"", int64, {}}});
  writer.append(matrix.to_tensor(bf16).slice(0, {0, 1}));
  writer.append(matrix.to_tensor(bf16).slice(0, {1, 3}));
  check_contains(error_of([&] { writer.finish(); }), {"8 bytes"});
  writer.append(Tensor::from<int64_t>({-7}, {}));
  writer.finish();

  const SafetensorsReader reader(folder / "a");
  CHECK(reader.dtype("z") == bf16);
  CHECK(relative_error(Array::of(reader.read("z")), matrix) == 0);
  CHECK(Array::of(reader.read("z", {4, 6})).values == std::vector{matrix.values[4], matrix.values[5]});
  CHECK(reader.read("a \"b\"").to_vector<int64_t>() == std::vector<int64_t>{-7});
  CHECK(reader.read("empty").numel() == 0);
  check_contains(error_of([&] { reader.read("y"); }), {"input: ", "no tensor \"y\""});
  check_contains(error_of([&] { SafetensorsWriter(folder / "a", {}); }), {"File exists"});
}

TEST_CASE("a file laid out by the format's rules is read") {
  const Rank rank;
  const TempFolder folder;
  const SafetensorsReader reader(folder.write(
      "a", file_with(R"({"__metadata__":{"k":"v"},"mask":{"dtype":"BOOL","shape":[4],"data_offsets":[0,4]},)"
                     R"("x":{"dtype":"F16","shape":[2],"data_offsets":[4,8]}}  )",
                     "1234" + bytes_of<uint16_t>({0x3C00, 0xC000}))));
  CHECK(Array::of(reader.read("x")).values == std::vector<double>{1, -2});
  check_contains(error_of([&] { reader.read("mask"); }), {"input: ", "BOOL"});
}

TEST_CASE("a malformed safetensors file is refused by name") {
  const TempFolder folder;
  const auto entry = [](const std::string& fields) {
    return file_with(R"({"x":{"dtype":"F32",)" + fields + "}}", "12345678");
  };
  for (const auto& [contents, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "cut short"},
           {"version https://git-lfs", "not a safetensors file"},
           {file_with("{", ""), "not valid JSON"},
           {file_with("[]", ""), "not an object"},
           {file_with(R"({"x":)" + std::string(100, '['), ""), "limit of 64"},
           {file_with(R"({"x":3})", ""), "lacks a valid"},
           {entry(R"("shape":[-2],"data_offsets":[0,8])"), "lacks a valid"},
           {entry(R"("shape":[3],"data_offsets":[0,12])"), "outside the file"},
           {entry(R"("shape":[2],"data_offsets":[8,0])"), "outside the file"},
           {entry(R"("shape":[4294967296,4294967296],"data_offsets":[0,0])"), "limits of"},
           {entry(R"("shape":[3],"data_offsets":[0,8])"), "has 8 bytes"},
       }) {
    const Path path = folder.write("bad.safetensors", contents);
    check_contains(error_of([&] { SafetensorsReader{path}; }), {"input: ", "bad.safetensors", cause});
  }
}

}  // namespace
}  // namespace sherd::test
