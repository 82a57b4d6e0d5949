; How exported code runs a parallel kernel. Whoever calls an entry chooses the threads, so the code
; knows nothing of the pool's layout, and runs on the pool of any release.

%Dispatcher = type { ptr, ptr } ; a function like gradloom_parallel, and the pool that it takes

; Without a dispatcher, the calling thread runs every task.
define void @dispatch(ptr %dispatcher, ptr %kernel, ptr %buffers, i64 %tasks,
                      ptr %scratch, i64 %scratch_bytes) nounwind {
entry:
  %is_alone = icmp eq ptr %dispatcher, null
  br i1 %is_alone, label %each, label %share
share:
  %pool.at = getelementptr %Dispatcher, ptr %dispatcher, i64 0, i32 1
  %parallel = load ptr, ptr %dispatcher
  %pool = load ptr, ptr %pool.at
  call void %parallel(ptr %pool, ptr %kernel, ptr %buffers, i64 %tasks,
                      ptr %scratch, i64 %scratch_bytes)
  ret void
each:
  %task = phi i64 [0, %entry], [%next_task, %each]
  call void %kernel(ptr %buffers, ptr %scratch, i64 %task)
  %next_task = add i64 %task, 1
  %more = icmp slt i64 %next_task, %tasks
  br i1 %more, label %each, label %done
done:
  ret void
}
