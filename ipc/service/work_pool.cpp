#include "ipc/service/work_pool.hpp"

#include <boost/asio/post.hpp>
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

void WorkPool::join() { threads_->join(); }

}  // namespace launcher::ipc
