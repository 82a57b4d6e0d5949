; Lets Python's signal handlers run during a long call, and abandons the call if one raises.
; Compiled together with pool.ll and watch.ll.
;
; The entry is given a %Watch in place of its dispatcher. Before a task, the main thread now and
; then takes the GIL and runs the handlers. If one raises, the remaining tasks do nothing, and once
; the threads are done with the kernel we jump out of the entry, which holds nothing to release.

@main_thread = internal global i64 0

declare i32 @PyErr_CheckSignals()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()

define void @gradloom_set_main_thread(i64 %thread) nounwind {
  store i64 %thread, ptr @main_thread
  ret void
}

; Returns what the entry does, or a failure that `call.py` numbers. `thread` has released the GIL.
; Code that writes over its inputs cannot start again after a fork.
define i32 @gradloom_run_watched(ptr %code, ptr %arguments, ptr %workspace, ptr %dispatcher,
                                 ptr %thread, i1 %may_restart) nounwind {
entry:
  %watch = alloca %Watch, align 64
  %self.at = getelementptr %Watch, ptr %watch, i64 0, i32 1
  %dispatcher.at = getelementptr %Watch, ptr %watch, i64 0, i32 2
  %raised.at = getelementptr %Watch, ptr %watch, i64 0, i32 5
  %thread.at = getelementptr %Watch, ptr %watch, i64 0, i32 7
  %start = getelementptr %Watch, ptr %watch, i64 0, i32 8
  store ptr @gradloom_watched_parallel, ptr %watch
  store ptr %watch, ptr %self.at
  store ptr %dispatcher, ptr %dispatcher.at
  store i64 0, ptr %raised.at
  store ptr %thread, ptr %thread.at
  call void @postpone_handlers(ptr %watch)
  %jumped = call i32 @$setjmp(ptr %start, ptr null) returns_twice
  %has_raised = call i1 @has_raised(ptr %watch)
  br i1 %has_raised, label %abandon, label %begin
begin:
  %is_first = icmp eq i32 %jumped, 0
  %may_run = or i1 %is_first, %may_restart
  br i1 %may_run, label %run, label %forked
forked:
  ret i32 $forked
run:
  %check = call i32 %code(ptr %arguments, ptr %workspace, ptr %watch)
  ret i32 %check
abandon:
  ret i32 $interrupted
}

define void @gradloom_watched_parallel(ptr %watch, ptr %kernel, ptr %buffers, i64 %tasks,
                                       ptr %scratch, i64 %scratch_bytes) nounwind {
entry:
  %dispatcher.at = getelementptr %Watch, ptr %watch, i64 0, i32 2
  %kernel.at = getelementptr %Watch, ptr %watch, i64 0, i32 3
  %buffers.at = getelementptr %Watch, ptr %watch, i64 0, i32 4
  store ptr %kernel, ptr %kernel.at
  store ptr %buffers, ptr %buffers.at
  %dispatcher = load ptr, ptr %dispatcher.at
  %pool.at = getelementptr ptr, ptr %dispatcher, i64 1
  %parallel = load ptr, ptr %dispatcher
  %pool = load ptr, ptr %pool.at
  call void %parallel(ptr %pool, ptr @watched_task, ptr %watch, i64 %tasks,
                      ptr %scratch, i64 %scratch_bytes)
  %has_raised = call i1 @has_raised(ptr %watch)
  br i1 %has_raised, label %abandon, label %done
abandon:
  %start = getelementptr %Watch, ptr %watch, i64 0, i32 8
  call void @$longjmp(ptr %start, i32 1)
  unreachable
done:
  ret void
}

define internal void @watched_task(ptr %watch, ptr %scratch, i64 %task) nounwind {
entry:
  %self = call i64 @thread_id()
  %main = load i64, ptr @main_thread
  %is_main = icmp eq i64 %self, %main
  br i1 %is_main, label %listen, label %decide
listen:
  call void @run_due_handlers(ptr %watch)
  br label %decide
decide:
  %has_raised = call i1 @has_raised(ptr %watch)
  br i1 %has_raised, label %done, label %run
run:
  %kernel.at = getelementptr %Watch, ptr %watch, i64 0, i32 3
  %buffers.at = getelementptr %Watch, ptr %watch, i64 0, i32 4
  %kernel = load ptr, ptr %kernel.at
  %buffers = load ptr, ptr %buffers.at
  call void %kernel(ptr %buffers, ptr %scratch, i64 %task)
  br label %done
done:
  ret void
}

define internal void @run_due_handlers(ptr %watch) nounwind {
entry:
  %due.at = getelementptr %Watch, ptr %watch, i64 0, i32 6
  %due = load i64, ptr %due.at
  %now = call i64 @nanoseconds()
  %is_early = icmp ult i64 %now, %due
  %has_raised = call i1 @has_raised(ptr %watch)
  %skip = or i1 %is_early, %has_raised
  br i1 %skip, label %done, label %run
run:
  %raised.at = getelementptr %Watch, ptr %watch, i64 0, i32 5
  %thread.at = getelementptr %Watch, ptr %watch, i64 0, i32 7
  %thread = load ptr, ptr %thread.at
  %process = call i32 @process_id()
  call void @PyEval_RestoreThread(ptr %thread)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %failed = icmp ne i32 %status, 0
  %raised = zext i1 %failed to i64
  store atomic i64 %raised, ptr %raised.at monotonic, align 8
  call void @postpone_handlers(ptr %watch)
  %present_process = call i32 @process_id()
  %has_forked = icmp ne i32 %present_process, %process
  br i1 %has_forked, label %restart, label %done
restart: ; a handler forked, and this child has lost the tasks that the workers were running
  %start = getelementptr %Watch, ptr %watch, i64 0, i32 8
  call void @$longjmp(ptr %start, i32 1)
  unreachable
done:
  ret void
}

define internal void @postpone_handlers(ptr %watch) nounwind {
  %now = call i64 @nanoseconds()
  %due = add i64 %now, $handler_nanoseconds
  %due.at = getelementptr %Watch, ptr %watch, i64 0, i32 6
  store i64 %due, ptr %due.at
  ret void
}

define internal i1 @has_raised(ptr %watch) nounwind {
  %raised.at = getelementptr %Watch, ptr %watch, i64 0, i32 5
  %raised = load atomic i64, ptr %raised.at monotonic, align 8
  %has_raised = icmp ne i64 %raised, 0
  ret i1 %has_raised
}
