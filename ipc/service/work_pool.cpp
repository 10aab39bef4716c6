#include "ipc/service/work_pool.hpp"

#include <boost/asio/dispatch.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <utility>

namespace launcher::ipc {

struct WorkPool::Threads : boost::asio::thread_pool {
  using thread_pool::thread_pool;
};

WorkPool::WorkPool(std::size_t threads) : threads_(std::make_unique<Threads>(threads)) {}

WorkPool::~WorkPool() = default;

void WorkPool::post(std::function<void()> work) {
  boost::asio::post(threads_->get_executor(), std::move(work));
}

void WorkPool::dispatch(std::function<void()> work) {
  boost::asio::dispatch(threads_->get_executor(), std::move(work));
}

std::shared_ptr<void> WorkPool::post_after(std::chrono::milliseconds delay,
                                           std::function<void()> work) {
  const auto timer = std::make_shared<boost::asio::steady_timer>(threads_->get_executor(), delay);
  timer->async_wait([work = std::move(work)](boost::system::error_code cancelled) {
    if (!cancelled) work();
  });
  return timer;
}

void WorkPool::join() { threads_->join(); }

}  // namespace launcher::ipc
