#include <gmock/gmock.h>

#include <limits>

#include "ipc/protocol/events.hpp"
#include "ipc/protocol/line_buffer.hpp"
#include "ipc/protocol/requests.hpp"
#include "support/errors.hpp"
#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

std::string refusal_of(const std::string& line) {
  ipc::RequestId id;
  return error_of([&] { ipc::parse_request(line, id); });
}

std::string id_of(const std::string& line) {
  ipc::RequestId id;
  error_of([&] { ipc::parse_request(line, id); });
  return id.json;
}

std::string job_line(std::vector<NamedArray> outputs) {
  return ipc::job_event({}, {}, {}, {.outputs = std::move(outputs)}, {});
}

template <typename T>
std::string data_of(Shape shape, std::vector<T> values) {
  const std::string line = job_line({{"y", Array(std::move(shape), std::move(values))}});
  const std::size_t start = line.find("\"data\":");
  if (start == std::string::npos) return "absent";
  return line.substr(start + 7, line.rfind("}}}") - start - 7);
}

TEST(RequestParsing, MisspellingsGetTheNearestName) {
  EXPECT_EQ(refusal_of(R"({"request": "sumbit"})"),
            R"(invalid_request: unknown request "sumbit" (did you mean "submit"?))");
  EXPECT_EQ(refusal_of(R"({"reqest": "status"})"),
            R"(invalid_request: unknown field "reqest" (did you mean "request"?))");
  EXPECT_EQ(refusal_of(submit_line("{}", R"("repaet": 2)")),
            R"(invalid_request: unknown field "repaet" (did you mean "repeat"?))");
  EXPECT_THAT(refusal_of(submit_line("{}", R"("events": "jobs")")), EndsWith(R"(mean "job"?))"));
  EXPECT_THAT(refusal_of(submit_line("{}", R"("mode": "thread")")), HasSubstr(R"("threads")"));
  EXPECT_THAT(refusal_of(R"({"request": "dance"})"), HasSubstr("cancel"));
}

TEST(RequestParsing, WrongFieldsAreNamed) {
  EXPECT_THAT(refusal_of("[]"), HasSubstr("a request is an object"));
  EXPECT_THAT(refusal_of("{}"), HasSubstr(R"("request" is missing)"));
  EXPECT_THAT(refusal_of(R"({"request": "cancel"})"), HasSubstr(R"(needs the field "job")"));
  EXPECT_THAT(refusal_of(R"({"request": "cancel", "job": "7"})"), HasSubstr(R"(field "job": )"));
  EXPECT_THAT(refusal_of(R"({"request": "submit"})"), HasSubstr("exactly one of"));
  EXPECT_THAT(refusal_of(submit_line("{}", R"("text": "{}")")), HasSubstr("exactly one of"));
  EXPECT_THAT(refusal_of(submit_line("{}", R"("repeat": 0)")), HasSubstr("0 is not from 1 to"));
  EXPECT_THAT(refusal_of(submit_line("{}", R"("out": "o")")), HasSubstr("not an absolute path"));
  EXPECT_THAT(refusal_of(R"({"request": "stop", "request": "status"})"),
              StartsWith("invalid_request: request:1: "));
}

TEST(RequestParsing, AnyIdIsKept) {
  for (const std::string id : {"0", "-7", "18446744073709551615", "1.5", "null", "true",
                               R"("a\"b")", "[1,[2]]", R"({"z":1,"a":{"id":2}})"}) {
    EXPECT_EQ(id_of(R"({"request": "status", "id": )" + id + "}"), id);
  }
  EXPECT_THAT(refusal_of(R"({"request": "status", "id": ")" + std::string(2000, 'x') + "\"}"),
              HasSubstr("longer than 1024 bytes"));
}

TEST(RequestParsing, TheIdOfABrokenLineIsFound) {
  EXPECT_EQ(id_of(R"({"dag": {"id": 1, "a": [{}], "a": 2}, "id": 5})"), "5");
  EXPECT_EQ(id_of(R"({"id": [6], "dag": {"tasks": [)"), "[6]");
  EXPECT_EQ(id_of(R"({"dag": {"id": 1} "id": 5})"), "");
  EXPECT_EQ(id_of(std::string(100000, '[')), "");
}

TEST(RequestParsing, AFieldPastItsLimitIsRefusedBeforeItsEnd) {
  std::string zeros;
  for (int i = 0; i < 1'060'000; ++i) zeros += "0,";
  EXPECT_EQ(refusal_of(R"({"id": [)" + zeros),
            R"(invalid_request: request:1: field "id" cannot have so many values)");
  EXPECT_THAT(refusal_of(R"({"inputs": {"x": {"shape": [)" + zeros), HasSubstr("so many values"));
  EXPECT_THAT(refusal_of(R"({"buffer": {"shape": [)" + zeros), HasSubstr("more than 8 items"));
  EXPECT_THAT(refusal_of(R"({"inputs": [)" + zeros), HasSubstr("so many values"));
  EXPECT_THAT(refusal_of(R"({"buffer": {"shape": 2, "data": [)" + zeros), HasSubstr("shape [2]"));
  const std::string line =
      R"({"dag": {"buffers": {"x": {"shape": [)" + zeros + R"(0]}}, "tasks": [{"id": "t"}]})";
  EXPECT_THAT(refusal_of(line),
              StartsWith(R"(invalid_dag: request:1: buffer "x": "shape" has more)"));
  EXPECT_EQ(id_of(line + R"(, "id": 4, "events": "job"})"), "4");
  EXPECT_EQ(id_of(line + "}"), "");
}

TEST(RequestParsing, ReadsWhatTheClientEncodes) {
  const ipc::SubmitRequest sent{{ipc::DagText{"{\n\"é\"}"}, {"a b.json", "/some/where"}},
                                {Mode::kSerial, false, 3, "/out"}};
  ipc::RequestId id;
  const std::string line = ipc::encode_request(sent, {"9"});
  const auto received = std::get<ipc::SubmitRequest>(ipc::parse_request(line, id));
  EXPECT_EQ(line.find('\n'), line.size() - 1);
  EXPECT_EQ(std::get<ipc::DagText>(received.dag.content).text, "{\n\"é\"}");
  EXPECT_EQ(ipc::encode_request(received, id), line);
}

TEST(RequestParsing, EveryKindOfRequestSurvivesTheWire) {
  IpcHandle handle{};
  handle.back() = std::byte{0xAF};
  const ipc::Place place{3, 8, TensorType{{2}, DType::kInt32}};
  const ipc::RunSettings settings{.trace = "/t",
                                  .fusion = Fusion::kOn,
                                  .priority = 2,
                                  .timeout = std::chrono::seconds(1),
                                  .after = {1, 2},
                                  .after_event = 4,
                                  .umask = std::filesystem::perms::others_all,
                                  .accept_partial = true};
  const std::vector<ipc::Request> requests{
      ipc::RunRequest{1, settings, {{{"x", Value(1)}}, {{"w", place}}, {{"y", place}}}},
      ipc::StoreRequest{"w", Value::Object{{"data", 1}}, place, true},
      ipc::ShareRequest{.cuda_memory = handle, .offset_bytes = 16, .size_bytes = 32},
      ipc::ShareRequest{.cuda_event = handle},
      ipc::ReleaseRequest{"w"},
      ipc::WatchRequest{}};
  ipc::RequestId id;
  for (const ipc::Request& request : requests) {
    const std::string line = ipc::encode_request(request);
    EXPECT_EQ(ipc::encode_request(ipc::parse_request(line, id)), line);
  }
  EXPECT_THAT(ipc::encode_request(requests[2]), EndsWith("00af\",\"offset\":16,\"size\":32}\n"));
  EXPECT_THAT(refusal_of(R"({"request": "share", "cuda_event": "af"})"), HasSubstr("128 hexa"));
}

TEST(RequestParsing, APathThatWouldArriveChangedIsNotSent) {
  const ipc::SubmitRequest request{{ipc::DagText{"{}"}}, {.out = "/caf\xe9"}};
  EXPECT_THAT(error_of([&] { ipc::encode_request(request); }), HasSubstr("which takes UTF-8"));
}

TEST(EventEncoding, NumbersAreShortAndExact) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(data_of<float>({4}, {0.1F, 2, -0.0F, 1e-45F}), "[0.1,2.0,-0.0,1e-45]");
  EXPECT_EQ(data_of<float>({3}, {std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity}),
            R"(["NaN","Infinity","-Infinity"])");
  EXPECT_EQ(data_of<double>({1}, {0.1 + 0.2}), "[0.30000000000000004]");
  EXPECT_EQ(data_of<std::int64_t>({2}, {INT64_MIN, 9007199254740993}),
            "[-9223372036854775808,9007199254740993]");
}

TEST(EventEncoding, DataIsNestedLikeTheShape) {
  EXPECT_EQ(data_of<std::int32_t>({}, {7}), "7");
  EXPECT_EQ(data_of<std::uint8_t>({2, 1, 2}, {1, 2, 3, 255}), "[[[1,2]],[[3,255]]]");
  EXPECT_EQ(data_of<float>({2, 0, 100000}, {}), "[[],[]]");
  EXPECT_EQ(data_of<float>({1000000000, 0}, {}), "absent");
}

TEST(EventEncoding, LargeOutputsSayHowToGetThem) {
  const Array largest({4096}, std::vector<float>(4096));
  EXPECT_THAT(job_line({{"y", largest}}), Not(HasSubstr("omitted")));
  const ipc::Event one(job_line({{"y", Array({4097}, std::vector<float>(4097))}}));
  EXPECT_EQ(output_field(one, "y", "data"), "absent");
  EXPECT_THAT(output_field(one, "y", "omitted"), HasSubstr("--out"));

  std::vector<NamedArray> outputs;
  outputs.reserve(17);
  for (int i = 0; i < 17; ++i) outputs.push_back({std::to_string(i), largest});
  const ipc::Event many(job_line(outputs));
  EXPECT_EQ(output_field(many, "15", "omitted"), "absent");
  EXPECT_EQ(output_field(many, "16", "data"), "absent");
}

TEST(EventEncoding, NoTextBreaksALine) {
  const std::vector<TaskEvent> tasks{{.id = "a\n\x1b\xff\xc3\xa9\""}};
  const std::string line = ipc::task_events({"1"}, 7, tasks);
  EXPECT_THAT(line, StartsWith(std::string(ipc::kTaskEventPrefix)));
  EXPECT_EQ(line, R"({"event":"task","id":1,"job":7,"task":"a\n\u001b\ufffd\u00e9\"",)"
                  R"("state":"done","worker":-1,"stream":-1})"
                  "\n");
}

TEST(LineBuffer, CutsTheSameLinesHoweverTheBytesArrive) {
  const std::string_view bytes = "one\n\r\n12345678\n123456789abcdef\ntwo\nlast";
  for (std::size_t step = 1; step <= bytes.size(); ++step) {
    ipc::LineBuffer buffer(8);
    for (std::size_t at = 0; at < bytes.size(); at += step) buffer.append(bytes.substr(at, step));
    buffer.finish();
    Words lines;
    while (const auto line = buffer.take()) {
      lines.push_back(line->loss == ipc::LineBuffer::Loss::kTooLong ? "!" : line->text);
    }
    EXPECT_EQ(lines, (Words{"one", "12345678", "!", "two", "last"})) << "step " << step;
  }
}

}  // namespace
}  // namespace launcher::testing
