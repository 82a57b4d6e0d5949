; The pool that an exported object brings along, in static memory. It builds on `pool.ll`.

@pool = internal global { %Pool, [$max_threads x %Share] } zeroinitializer, align 128
@dispatcher = internal constant %Dispatcher { ptr @gradloom_parallel, ptr @pool }
@owner = internal global i32 0 ; the process that the pool is set up for, negated meanwhile
@requested = internal global i32 0
@quota_file = internal constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@quota_format = internal constant [8 x i8] c"%lu %lu\00"
@for_reading = internal constant [3 x i8] c"re\00"

declare i32 @fclose(ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @getpid()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i64 @sysconf(i32)

; Sets the pool up at its first use in each process: the child of a fork has none of the workers.
define ptr @own_dispatcher() nounwind {
entry:
  %process = call i32 @getpid()
  %setting_up = sub i32 0, %process
  br label %look
look:
  %current = load atomic i32, ptr @owner acquire, align 4
  %is_ready = icmp eq i32 %current, %process
  br i1 %is_ready, label %done, label %contend
contend:
  %is_underway = icmp eq i32 %current, %setting_up
  br i1 %is_underway, label %yield, label %claim
yield:
  call i32 @sched_yield()
  br label %look
claim:
  %attempt = cmpxchg ptr @owner, i32 %current, i32 %setting_up acquire monotonic
  %claimed = extractvalue { i32, i1 } %attempt, 1
  br i1 %claimed, label %set_up, label %look
set_up:
  %threads = call i64 @wanted_threads()
  call void @gradloom_pool_reset(ptr @pool, i64 $max_threads)
  store i64 %threads, ptr @pool
  store atomic i32 %process, ptr @owner release, align 4
  br label %done
done:
  ret ptr @dispatcher
}

define void @set_threads(i32 %count) nounwind {
  store atomic i32 %count, ptr @requested monotonic, align 4
  call ptr @own_dispatcher()
  %threads = call i64 @wanted_threads()
  call void @gradloom_pool_resize(ptr @pool, i64 %threads)
  ret void
}

define internal i64 @wanted_threads() nounwind {
entry:
  %count = load atomic i32, ptr @requested monotonic, align 4
  %given = sext i32 %count to i64
  %is_given = icmp sgt i64 %given, 0
  br i1 %is_given, label %clamp, label %count_cores
count_cores:
  %cores = call i64 @$count_cores()
  br label %clamp
clamp:
  %wanted = phi i64 [%given, %entry], [%cores, %count_cores]
  %some = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %threads = call i64 @llvm.smin.i64(i64 %some, i64 $max_threads)
  ret i64 %threads
}

define internal i64 @macos_cores() nounwind {
  %online = call i64 @sysconf(i32 58) ; _SC_NPROCESSORS_ONLN
  ret i64 %online
}

; The CPUs that the thread may run on, within its container's quota.
define internal i64 @linux_cores() nounwind {
entry:
  %mask = alloca [128 x i64]
  call void @llvm.memset.p0.i64(ptr %mask, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  br label %each
each:
  %word = phi i64 [0, %entry], [%next_word, %each]
  %counted = phi i64 [0, %entry], [%allowed, %each]
  %bits.at = getelementptr i64, ptr %mask, i64 %word
  %bits = load i64, ptr %bits.at
  %ones = call i64 @llvm.ctpop.i64(i64 %bits)
  %allowed = add i64 %counted, %ones
  %next_word = add i64 %word, 1
  %more = icmp ult i64 %next_word, 128
  br i1 %more, label %each, label %done
done:
  %quota = call i64 @quota_in_cores()
  %cores = call i64 @llvm.umin.i64(i64 %allowed, i64 %quota)
  ret i64 %cores
}

define internal i64 @quota_in_cores() nounwind {
entry:
  %quota.at = alloca i64
  %period.at = alloca i64
  %file = call ptr @fopen(ptr @quota_file, ptr @for_reading)
  %is_open = icmp ne ptr %file, null
  br i1 %is_open, label %read, label %unlimited
read:
  %fields = call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @quota_format, ptr %quota.at,
                                             ptr %period.at)
  call i32 @fclose(ptr %file)
  %is_limited = icmp eq i32 %fields, 2 ; no limit reads "max"
  br i1 %is_limited, label %limited, label %unlimited
limited:
  %quota = load i64, ptr %quota.at
  %period = load i64, ptr %period.at
  %short = sub i64 %quota, 1
  %whole = udiv i64 %short, %period
  %cores = add i64 %whole, 1
  ret i64 %cores
unlimited:
  ret i64 -1
}
