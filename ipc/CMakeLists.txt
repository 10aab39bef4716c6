function(launcher_ipc_library name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                            $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_link_libraries(${name} PUBLIC launcher::launcher
                        PRIVATE fmt::fmt $<BUILD_INTERFACE:Threads::Threads>)
  launcher_flags(${name})
endfunction()

# The lines on the wire, and the socket that carries them.
launcher_ipc_library(launcher_protocol
  protocol/dag_source.cpp protocol/events.cpp protocol/json.cpp protocol/line_buffer.cpp
  protocol/request_encoding.cpp protocol/request_guard.cpp protocol/requests.cpp socket/address.cpp
  socket/file_lock.cpp socket/listener.cpp socket/shared_memory.cpp socket/socket.cpp)
target_link_libraries(launcher_protocol PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

launcher_ipc_library(launcher_client client/autostart.cpp client/client.cpp client/event.cpp)
target_link_libraries(launcher_client PUBLIC launcher_protocol)
add_library(launcher::client ALIAS launcher_client)

# Turns requests into jobs and jobs into events. It knows nothing of sockets.
launcher_ipc_library(launcher_service
  service/buffer_ledger.cpp service/holdings.cpp service/input_files.cpp service/late_files.cpp
  service/output_folder.cpp service/partial_buffers.cpp service/pending_files.cpp
  service/regions.cpp service/scheduler.cpp service/service.cpp service/session.cpp service/store.cpp
  service/submission.cpp service/submission_timeout.cpp service/work.cpp service/work_pool.cpp)
target_link_libraries(launcher_service PUBLIC launcher_protocol PRIVATE Boost::headers)

launcher_ipc_library(launcher_daemon
  daemon/connection.cpp daemon/daemon.cpp daemon/log.cpp daemon/outbox.cpp daemon/server.cpp
  daemon/supervisor.cpp)
target_link_libraries(launcher_daemon PUBLIC launcher_service PRIVATE Boost::headers spdlog::spdlog)
