; `gradloom_parallel`, on the threads of an OpenMP runtime instead of the pool's.

%Job = type { ptr, ptr, i64, ptr, i64 } ; kernel, buffers, tasks, scratch, scratch bytes

declare void @GOMP_parallel(ptr, ptr, i32, i32)
declare i32 @omp_get_num_threads()
declare i32 @omp_get_thread_num()

define void @gradloom_openmp_parallel(ptr %unused_pool, ptr %kernel, ptr %buffers, i64 %tasks,
                                      ptr %scratch, i64 %scratch_bytes) nounwind {
entry:
  %job = alloca %Job
  %buffers.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %tasks.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %scratch.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %scratch_bytes.at = getelementptr %Job, ptr %job, i64 0, i32 4
  store ptr %kernel, ptr %job
  store ptr %buffers, ptr %buffers.at
  store i64 %tasks, ptr %tasks.at
  store ptr %scratch, ptr %scratch.at
  store i64 %scratch_bytes, ptr %scratch_bytes.at
  %several = icmp sgt i64 %tasks, 1
  br i1 %several, label %together, label %alone
together:
  ; Always the whole team: libgomp ends the threads that a smaller one leaves out.
  call void @GOMP_parallel(ptr @join, ptr %job, i32 0, i32 0)
  ret void
alone:
  call void @run_share(ptr %job, i64 0, i64 1)
  ret void
}

define internal void @join(ptr %job) nounwind {
entry:
  %member = call i32 @omp_get_thread_num()
  %members = call i32 @omp_get_num_threads()
  %thread = zext i32 %member to i64
  %team = zext i32 %members to i64
  %threads = call i64 @llvm.umin.i64(i64 %team, i64 $most_threads) ; so many have scratch
  %takes_part = icmp ult i64 %thread, %threads
  br i1 %takes_part, label %work, label %done
work:
  call void @run_share(ptr %job, i64 %thread, i64 %threads)
  br label %done
done:
  ret void
}

; Contiguous shares, as PyTorch deals them, so a thread finds its data in its own cache.
define internal void @run_share(ptr %job, i64 %thread, i64 %threads) nounwind {
entry:
  %fields = load %Job, ptr %job
  %kernel = extractvalue %Job %fields, 0
  %buffers = extractvalue %Job %fields, 1
  %tasks = extractvalue %Job %fields, 2
  %scratch = extractvalue %Job %fields, 3
  %scratch_bytes = extractvalue %Job %fields, 4
  %offset = mul i64 %thread, %scratch_bytes
  %own_scratch = getelementptr i8, ptr %scratch, i64 %offset
  %scaled_first = mul i64 %tasks, %thread
  %scaled_end = add i64 %scaled_first, %tasks
  %first = udiv i64 %scaled_first, %threads
  %end = udiv i64 %scaled_end, %threads
  br label %each
each:
  %task = phi i64 [%first, %entry], [%next_task, %run]
  %more = icmp ult i64 %task, %end
  br i1 %more, label %run, label %done
run:
  call void %kernel(ptr %buffers, ptr %own_scratch, i64 %task)
  %next_task = add i64 %task, 1
  br label %each
done:
  ret void
}
